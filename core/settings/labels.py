"""The settings of relabelling, and of the studies that look at labels and data."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.table import Count, Name, Private, Share, Table


class PreferenceFeaturesSettings(Table):
    """With this table, Headwater finds the ways in which replies differ, and which of them win."""

    encoder: str | None = None
    """A Hugging Face model to embed replies. Unset: `reward_model.encoder`."""
    features: Annotated[int, Field(ge=2, le=512)] | None = None
    """How many to find. Unset: one for every 75 training pairs, from 8 to 32."""
    active: Count = 4
    """How many describe one pair, on average."""
    steps: Count = 600
    """Optimizer steps, each on 256 pairs."""
    namer: str | None = None
    """A language model to name features and test the names. Unset: contrasting phrases do."""
    checked_pairs: Annotated[int, Field(ge=10)] = 300
    """The most pairs on which one name is tested."""
    min_match: Share = 0.3
    """The correlation that a rule's or a knob's description must have with a feature."""

    @model_validator(mode="after")
    def _is_sparse(self) -> Self:
        if self.active > (self.features or 8):
            raise ValueError(
                "active is more than features, which may be as few as 8 where it is unset"
            )
        return self


class Approval(Table):
    description: Annotated[str, Field(min_length=1, max_length=500)]
    """What marks a reply out, as a feature's name says it."""
    approved: datetime | None = None
    """When it was approved. One that was suspended applies again once this changes."""


class Rule(Approval):
    """A rule that sets labels. `headwater approve --prefer` writes one."""

    prefer: Literal["with", "without"]
    """Whether the reply that fits the description is to win, or the other."""
    strength: Share = 0.5
    """It applies where the feature is at least this share of its strongest."""


class Knob(Approval):
    """A thumb on the reward model's scale. `headwater approve --weight` writes one."""

    weight: float
    """The log-odds that are added for a reply which strongly fits the description."""


class Relabel(Table):
    """How `relabelled` settles labels. The defaults fit nothing on other rows."""

    corrections: str | None = None
    """A file with an `id` and an `action` in each row: `flip`, `keep` or `drop`."""
    votes: Literal["majority", "weighted"] = "majority"
    """`weighted` gives more say to annotators who agree with others more often."""
    likely_errors: Literal["keep", "drop", "flip"] = "keep"
    """What becomes of a training label that a reward model fitted to the other rows rejects."""
    error_below: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    """A label is a likely error if that model gives it a smaller chance than this."""
    judge: str | None = None
    """A language model to decide the most doubtful pairs, where it agrees with itself both ways."""
    judged_pairs: Count = 100
    """How many pairs the judge sees."""
    rules: Private[dict[Name, Rule]] = {}
