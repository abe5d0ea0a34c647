"""Every setting, with its default and its meaning. docs/settings.md is generated from this file."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
OneOrMore = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class Source(Table):
    """One source of feedback. Its files are read where they lie."""

    path: Annotated[OneOrMore, Field(min_length=1)]
    """A file, a folder or a pattern, or a list of them, relative to the project."""
    format: str = "auto"
    """The layout's name, to override detection."""
    subject_field: OneOrMore = []
    """The field or fields that identify whose conversation it is. Dots reach into objects."""
    annotator_field: OneOrMore = []
    """The field or fields that identify who gave the label."""
    time_field: str | None = None
    """The field that holds the row's time, as ISO 8601 or a Unix time."""
    segment_field: str | None = None
    """A field to keep as the row's segment, such as a product or a language."""
    namespace: str | None = None
    """Set this where the source's ids do not mean the same people as other sources' ids."""
    licence: str | None = None
    """The licence under which you hold the data."""
    legal_basis: str | None = None
    """Your legal basis for processing it."""
    purpose: str | None = None
    """What it was collected for."""
    retention_days: Count | None = None
    """Rows older than this, or without a time, are not used. Needs `time_field`."""
    withdrawn: bool = False
    """Stop using the source, and treat models that learned from it as tainted."""

    @model_validator(mode="after")
    def _retention_needs_a_time(self) -> Self:
        if self.retention_days and not self.time_field:
            raise ValueError("retention_days needs time_field, to know each row's age")
        return self


class Filter(Table):
    """The rules behind `filtered`."""

    max_reply_chars: Count = 8000
    """A row with a longer reply is dropped."""
    test_share: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of opening prompts that is held out."""


class Minimize(Table):
    """How `minimized` finds personal data."""

    detector: Literal["rules"] = "rules"
    """`rules` finds emails, phones, cards, IBANs and secrets, and needs no model."""


class Relabel(Table):
    """How `relabelled` settles labels."""

    corrections: str | None = None
    """A JSON Lines file of `{"id": ..., "action": "flip" or "keep" or "drop"}`."""


class RewardModel(Table):
    """The Bradley-Terry reward model."""

    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A Hugging Face text encoder, by name or folder. Its output is mean-pooled."""
    l2: Positive = 3.0
    """The strength of the penalty on the weights."""


class Policy(Table):
    """The tuned language model."""

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A Hugging Face causal language model, by name or folder."""
    recipe: Literal["dpo"] = "dpo"
    """How it is trained."""
    max_pairs: Count | None = None
    """Train on at most this many pairs. Unset: 128 on a CPU, all of them on a GPU."""
    epochs: Count = 1
    """Passes over the pairs."""
    batch_size: Count = 4
    """Pairs per optimizer step."""
    learning_rate: Positive = 2e-4
    """AdamW's first step size, which falls linearly to zero."""
    beta: Positive = 0.1
    """How firmly DPO holds the policy to the base model."""
    rank: Count = 8
    """The rank of the LoRA adapter, which covers every linear layer but the output head."""
    max_length: Annotated[int, Field(ge=16)] = 1024
    """Tokens in a prompt and one reply. The oldest turns are cut to fit."""


class Evaluation(Table):
    """The comparison on held-out pairs."""

    max_pairs: Count | None = None
    """Judge the policy on at most this many pairs. Unset: 128 on a CPU, all of them on a GPU."""


class Gate(Table):
    """What a candidate must show to become champion."""

    margin: Share = 0.05
    """The most accuracy it may lose to the champion, at the low end of the 95% interval."""


class Checks(Table):
    """Thresholds of the asset checks. Changing one repeats the checks, not the work."""

    min_rows: Count = 1
    """Every data version must hold this many rows."""
    max_unreadable_share: Share = 0.1
    """A larger share of unreadable rows in one source stops the run."""
    min_test_pairs: Count = 30
    """With fewer held-out pairs, an evaluation is inconclusive."""


class Settings(Table):
    """Settings of the whole project."""

    name: Name
    """Models are registered as `<name>-policy` and `<name>-reward`."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Decides the split, the order of training, and which pairs a cap takes."""
    as_of: date | None = None
    """The day on which retention is judged. Unset: today, in UTC."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`."""

    sources: dict[Name, Source] = {}
    filter: Filter = Filter()
    minimize: Minimize = Minimize()
    relabel: Relabel = Relabel()
    reward_model: RewardModel = RewardModel()
    policy: Policy = Policy()
    evaluation: Evaluation = Evaluation()
    gate: Gate = Gate()
    checks: Checks = Checks()
