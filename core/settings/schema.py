"""Every setting, with its default and its meaning. docs/settings.md is generated from these."""

from collections.abc import Iterable
from datetime import date
from typing import Annotated, Self

from pydantic import Field, InstanceOf, model_validator

from headwater.settings.console import Console
from headwater.settings.deployment import Compute, Storage
from headwater.settings.evaluation import EvaluationSettings, Suite
from headwater.settings.gate import Gate
from headwater.settings.integrations import DeploymentSettings, Tracking
from headwater.settings.labels import PreferenceFeaturesSettings, Relabel
from headwater.settings.language_models import ModelAccess
from headwater.settings.methods import MethodSettings, MethodSource
from headwater.settings.minimize import Minimize
from headwater.settings.operations import Declarations, Notify, Schedule
from headwater.settings.sources import Source
from headwater.settings.table import Count, Name, OneOrMore, Private, Share, SourceName, Table
from headwater.settings.training import Dissatisfaction, PolicySettings, RewardModelSettings
from headwater.settings.unlearning import (
    ForgettingSettings,
    UnlearnedPolicySettings,
    WorstCaseSettings,
)


class FilterSettings(Table):
    """The rules behind `filtered`."""

    max_reply_chars: Count = 8000
    """A row with a reply of more characters than this is dropped."""
    min_reply_chars: Count = 1
    """A row whose preferred or only reply has fewer characters than this is dropped."""
    max_prompt_chars: Count = 32000
    """A row with a prompt of more characters than this is dropped."""
    max_repetition: Share = 0.7
    """The largest share of a preferred reply's three-word phrases that may repeat earlier ones."""
    languages: OneOrMore = []
    """The languages to keep, as ISO 639-1 codes such as `en`."""
    block_list: Private[OneOrMore] = []
    """A row with one of these words or phrases is dropped, whatever its case."""
    near_duplicate_similarity: Annotated[float, Field(ge=0.5, le=1)] = 0.75
    """The share of two-word phrases that two rows, or two prompts, must share to be near-copies."""
    decontaminate: OneOrMore = []
    """Evaluation files. A row that contains one of their questions is dropped."""
    decontaminate_field: OneOrMore = []
    """The evaluation files' question field. Unset: `question`, `prompt`, `input` and the like."""
    test_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of opening prompts that is held out."""
    fold: Annotated[int, Field(ge=0)] = 0
    """Which such share is held out. At a share of 0.2, folds 0 to 4 cover every prompt once."""

    @model_validator(mode="after")
    def _validate_fold(self) -> Self:
        if round((self.fold + 1) * self.test_share, 9) > 1:
            raise ValueError("fold must be less than 1 / test_share")
        return self


class Checks(Table):
    """Thresholds of the asset checks. Changing one repeats the checks, not the work."""

    min_rows: Count = 1
    """The fewest rows that a data version may hold."""
    max_unreadable_share: Share = 0.1
    """The run stops if more than this share of one source's rows is unreadable."""
    max_drop_share: Share = 0.75
    """The run stops if filtering drops more than this share of a source, exact copies aside."""
    max_position_bias: Share = 0.1
    """Warn if the win rate of the reply shown first differs from 0.5 by more than this."""
    max_length_bias: Share = 0.25
    """Warn if the win rate of the longer reply differs from 0.5 by more than this."""
    max_drift: Share = 0.25
    """Hold the release if a share of a source's new rows is this far from that of its earlier."""
    max_person_share: Share = 0.25
    """Hold it if one person supplied this share of the new rows, and twice what anyone had."""
    min_test_pairs: Count = 30
    """An evaluation with fewer held-out pairs than this is inconclusive."""


class Erasure(Table):
    """Deadlines for requests, the purging of expired rows, and what receipts may assume."""

    deadline_days: Count = 30
    """A request is due this many days after it was received."""
    batch_days: Count = 7
    """The fewest days between automatic purges of expired rows, which go out of use at once."""
    base_origins: dict[str, str] = {}
    """Maps a base model's folder to where the model came from. Receipts list undeclared ones."""


class Settings(Table):
    """Settings of the whole project."""

    name: Name
    """The project's name. Models are registered as `<name>-policy` and `<name>-reward`."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The random seed for the split, the order of training, and which pairs a cap takes."""
    as_of: date | None = None
    """The day on which retention is judged. Unset: today, in UTC."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    """The device that models run on: `auto`, `cpu`, Apple's `mps`, `cuda` or `cuda:N`."""

    sources: dict[SourceName, Source] = {}
    language_models: dict[Name, ModelAccess] = {}
    filter: FilterSettings = FilterSettings()
    minimize: Minimize = Minimize()
    preference_features: PreferenceFeaturesSettings | None = None
    relabel: Relabel = Relabel()
    dissatisfaction: Dissatisfaction = Dissatisfaction()
    reward_model: RewardModelSettings = RewardModelSettings()
    policy: PolicySettings = PolicySettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    suites: dict[Name, Suite] = {}
    unlearned_policy: UnlearnedPolicySettings | None = None
    forgetting: ForgettingSettings | None = None
    worst_case: WorstCaseSettings | None = None
    gate: Gate = Gate()
    checks: Checks = Checks()
    erasure: Erasure = Erasure()
    schedule: Schedule = Schedule()
    notify: Notify = Notify()
    console: Console = Console()
    compute: Compute = Compute()
    storage: Storage | None = None
    tracking: Tracking | None = None
    deployment: DeploymentSettings | None = None
    declarations: Declarations = Declarations()

    # The optional methods' tables, by name. In the file they stand beside those above.
    methods: dict[str, InstanceOf[MethodSettings]] = Field({}, exclude=True)

    @model_validator(mode="after")
    def _validate_across_tables(self) -> Self:
        if self.reward_model.kind == "none" and self.policy.needs_reward_model:
            raise ValueError('online training needs a reward model, but its kind is "none"')
        if self.compute.replicas > 1 and self.policy.reinforces:
            raise ValueError('compute.replicas must be 1 for the recipes "ppo" and "grpo"')
        if self.deployment and self.policy.expert_count:
            raise ValueError(
                "[deployment] needs plain weights, and a policy's experts do not merge"
            )
        features, reward = self.preference_features, self.reward_model
        if not features and (self.relabel.rules or reward.uses_features):
            raise ValueError("rules, knobs and per_annotator need the table [preference_features]")
        same_encoder = not features or features.encoder in (None, reward.encoder)
        if reward.uses_features and not (reward.kind == "embedding" and same_encoder):
            raise ValueError(
                'knobs and per_annotator need reward_model.kind = "embedding", on the same'
                " encoder as preference_features"
            )
        for table in self.methods.values():
            table.validate_in(self)
        return self

    @property
    def method_sources(self) -> dict[str, MethodSource]:
        """The sources that methods read for themselves, by name."""
        return dict(
            pair for table in self.methods.values() for pair in table.method_sources.items()
        )

    @property
    def source_weights(self) -> dict[str, float]:
        """The weight of each source whose weight is not 1."""
        return {name: s.weight for name, s in self.sources.items() if s.weight != 1}

    def require_sources(self, names: Iterable[str], setting: str) -> None:
        """Raise ValueError unless each name is that of a declared source."""
        if unknown := set(names) - set(self.sources):
            raise ValueError(f"{setting} names {min(unknown)}, which is not a declared source")
