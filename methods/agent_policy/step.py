from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.auxiliary import AuxiliaryModel, HeldOutScores, TrainingResult
from headwater.assets.base.model import pretrained
from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.checkpoints import (
    origin_of,
    parent_of,
    policy_of,
    refuse_audit_checkpoint,
    reload_policy,
)
from headwater.assets.inputs.language_models import language_models
from headwater.assets.inputs.references import identity_of
from headwater.assets.training.results import TrainedShard, curves
from headwater.assets.training.splits import ReplyMinimizer, episodes_of
from headwater.checks.models import SOUND
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.models.hub import locate
from headwater.settings.user_code import UserCode
from headwater.steps.contract import Attempt, Context
from headwater.steps.influence import influence, influence_of, opening_key

if TYPE_CHECKING:
    from headwater.methods.agent_policy.rollouts import Act
    from headwater.models.weights import Tensors
    from headwater.records.episodes import Episode

_MODEL, _SEGMENTER = "agent_policy.model", "agent_policy.segmenter"


class AgentPolicy(AuxiliaryModel[AgentPolicySettings]):
    """A language agent: cloning, then preferences between episodes, steps and groups of steps."""

    name = "agent_policy"
    version = 1
    libraries = ("peft", "torch", "transformers")
    model_spec = ModelSpec(
        suffix="agent",
        task="text-generation",
        description="A language model that takes actions, tuned on episodes",
    )
    settings_class = AgentPolicySettings
    kinds = frozenset({"huggingface", "pytorch"})
    checks = (*AuxiliaryModel.checks, SOUND)
    headline = (
        "pairs.cloning",
        "pairs.trajectory",
        "pairs.step",
        "pairs.group",
        "environment_steps",
    )

    def __init__(self, table: AgentPolicySettings) -> None:
        super().__init__(table, reads_rows=True)

    def prepare(self, context: Context) -> None:
        refuse_audit_checkpoint(context, self.settings.model, _MODEL)
        identity_of(context, self.settings.model, _MODEL, download=True)
        if code := self._code(context):
            code.identity()
        if segmenter := self._segmenter():
            language_models(context).prepare(segmenter, _SEGMENTER, minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        code, segmenter = self._code(context), self._segmenter()
        return super().parameters(context) | {
            "sources": self._sources(context),
            "base_sha256": identity_of(context, self.settings.model, _MODEL),
            "environment_sha256": code and code.identity(),
            "segmenter_identity": segmenter
            and language_models(context).identity(segmenter, _SEGMENTER),
            "minimize": detection_parameters(context) if self.settings.environment else None,
        }

    def learn(self, context: Context, attempt: Attempt) -> TrainingResult:
        from headwater.methods.agent_policy.trainer import AgentTrainer, learn, trainer_settings
        from headwater.models.loading import choose_device
        from headwater.models.policy.trainer import Trainer
        from headwater.models.tuning import save, tensors_of

        table, settings, name = self.settings, context.settings, self._segmenter()
        base = locate(table.model, _MODEL, context.workspace.folder)
        parent = parent_of(context, base)
        trainer = Trainer(
            base,
            choose_device(settings.device),
            context.workspace.cache,
            trainer_settings(table),
            settings.seed,
            curves(context, attempt, []),
            attempt.intermediates.unstored() if table.weights == "all" else attempt.intermediates,
        )
        segmenter = (
            language_models(context).open(name, _SEGMENTER, minimized=True) if name else None
        )
        with self._environment(context) as act:
            own = AgentTrainer(trainer, table, act, ReplyMinimizer(context).texts, segmenter)
            levels = learn(own, self._episodes(context, "train"))
        save(trainer.tuned, trainer.tokenizer, base, attempt.folder)
        shard = TrainedShard(
            tensors := tensors_of(trainer.tuned),
            influence(context, (example.lesson for example in trainer.consumed)),
            len(trainer.consumed),
            trainer.tokens,
            trainer.losses,
            own.metrics,
            own.left_out,
            [episode.origin.id for episode, example in own.cloned if example.truncated],
        )
        method = "cloning" + f", then {', '.join(levels[1:])} preferences" * (len(levels) > 1)
        return TrainingResult(
            tensors, method, shard, own.notes, parent=parent, base=pretrained(table.model, base)
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        faults, steps = (build.metrics.get(f"environment_{own}", 0) for own in ("faults", "steps"))
        found = f"{faults:,.0f} of {steps:,.0f} steps in the environment failed."
        return [*super().check(context, build), SOUND.result(not faults, found)]

    def held_out(self, context: Context, contenders: Mapping[str, Build]) -> HeldOutScores | None:
        from headwater.methods.agent_policy.judging import likelihoods, rewards

        policies = {name: policy_of(context, build) for name, build in contenders.items()}
        policies["base"] = policies["candidate"].base()
        seen = {
            key for own in contenders.values() for key in context.table(own, "consumed")["opening"]
        }
        episodes = [
            e
            for e in self._episodes(context, "test")
            if opening_key(context, e.origin.opening) not in seen
        ]
        with self._environment(context) as act:
            asked, scores = (
                rewards(policies, episodes, act, self.settings)
                if act
                else likelihoods(policies, episodes, self.settings)
            )
        meaning = (
            "The final reward on a held-out task, acting greedily."
            if self.settings.environment
            else "The probability per token of a held-out expert's actions. No task was tried."
        )
        rows = ((row, own.origin.opening) for own in asked for row in own.origin.voters)
        consumed = influence_of(context, rows, "measured")
        return (
            HeldOutScores(scores, f"{meaning} The baseline is the base model.", consumed)
            if asked
            else None
        )

    def reload(self, context: Context, build: Build) -> Tensors:
        return reload_policy(context, build)

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.models.packaging import package_policy

        package_policy(context.folder(build), origin_of(context, build), target)

    @contextmanager
    def _environment(self, context: Context) -> Iterator[Act | None]:
        from headwater.methods.agent_policy.sql_environment import SqlEnvironment
        from headwater.methods.agent_policy.text_environment import Checked
        from headwater.models.isolation import Isolated

        code = self._code(context)
        make = partial(Checked, code or SqlEnvironment)
        with Isolated(make, self.settings.step_seconds, "agent_policy.environment") as isolated:
            yield partial(isolated.call, "step") if self.settings.environment else None

    def _episodes(self, context: Context, split: str) -> list[Episode]:
        return episodes_of(context, self._sources(context), split)

    def _sources(self, context: Context) -> list[str]:
        claimed = {name for table in context.settings.methods.values() for name in table.claims}
        others = set(context.settings.sources) - claimed
        return sorted(self.settings.sources or others)

    def _code(self, context: Context) -> UserCode | None:
        if (name := self.settings.environment) in (None, "sql"):
            return None
        return UserCode(str(name), "agent_policy.environment", context.workspace.folder)

    def _segmenter(self) -> str | None:
        return (
            (self.settings.segmenter or self.settings.model)
            if self.settings.segmentation == "model"
            else None
        )
