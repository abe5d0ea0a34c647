"""The settings of relabelling and of preference features."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.table import Count, Name, Private, Share, Table


class PreferenceFeaturesSettings(Table):
    """With this table, Headwater finds the ways in which replies differ, and which of them win."""

    encoder: str | None = None
    """A Hugging Face model to embed replies. Unset: `reward_model.encoder`."""
    features: Annotated[int, Field(ge=2, le=512)] | None = None
    """The number of features to find. Unset: one for every 75 training pairs, from 8 to 32."""
    active: Count = 4
    """The average number of features that are active for one pair."""
    steps: Count = 600
    """Optimizer steps, each on 256 pairs."""
    namer: str | None = None
    """A language model to name the features and test the names. Unset: contrasting phrases."""
    checked_pairs: Annotated[int, Field(ge=10)] = 300
    """The largest number of pairs on which a feature's name is tested."""
    min_match: Share = 0.3
    """The correlation that a rule's or a knob's description must have with a feature."""

    @model_validator(mode="after")
    def _validate_sparsity(self) -> Self:
        if self.active > (self.features or 8):
            raise ValueError("active must not exceed features, or 8 if features is unset")
        return self


class Approval(Table):
    description: Annotated[str, Field(min_length=1, max_length=500)]
    """The trait of a reply that this applies to, worded like a feature's name."""
    approved: datetime | None = None
    """The time of approval. A suspended rule or knob applies again once this changes."""


class Rule(Approval):
    """A rule that sets labels. `headwater approve --prefer` writes one."""

    prefer: Literal["with", "without"]
    """Which reply wins: the one `with` the described trait, or the one `without` it."""
    strength: Share = 0.5
    """The rule applies where the feature reaches this share of its strongest activation."""


class Knob(Approval):
    """A manual adjustment to the reward model's scores. `headwater approve --weight` writes one."""

    weight: float
    """The log-odds that are added for a reply which strongly fits the description."""


class Relabel(Table):
    """How `relabelled` settles labels. The defaults fit nothing on other rows."""

    corrections: str | None = None
    """A file with an `id` and an `action` in each row: `flip`, `keep` or `drop`."""
    votes: Literal["majority", "weighted"] = "majority"
    """How votes combine: `majority`, or `weighted` to favour annotators who agree with others."""
    likely_errors: Literal["keep", "drop", "flip"] = "keep"
    """What to do with a training label that a reward model fitted to the other rows rejects."""
    error_below: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    """A label is a likely error if a model fitted to other rows gives it a lower probability."""
    judge: str | None = None
    """A language model to decide the most uncertain pairs, where it agrees in both orders."""
    judged_pairs: Count = 100
    """The number of pairs that `judge` is asked to decide."""
    rules: Private[dict[Name, Rule]] = {}
