"""The table `[fair_reward]` of headwater.toml."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from headwater.settings.methods import MethodSource, ScorerSettings
from headwater.settings.table import Count, Positive, Value


class FairRewardSettings(ScorerSettings):
    """Train a Bayesian scorer whose scores are distributed alike in two groups."""

    retired = {"chains": 2}

    sensitive: str
    """The column, or the sources' field, that gives the group. Its values are stored nowhere."""
    table: str | None = None
    """A file of rows to learn from. Unset: embeddings of the project's good and bad replies."""
    positive: Value | None = None
    """The label's value that counts as good. Unset: 1, true, yes and the like."""
    protected: Value | None = None
    """One group's value; every other is the second group. Unset: there must be just two."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The largest parity gap to accept: the Wasserstein distance between the groups' scores."""
    penalties: Annotated[list[NonNegativeFloat], Field(min_length=1)] = [0, 0.3, 1, 3, 10, 30]
    """The weights of the fairness penalty to try. The best fit within `tolerance` is taken."""
    method: Literal["matched", "variational"] = "matched"
    """The posterior to register: `matched` or `variational`. The report has both."""
    matching_temperature: Positive | None = None
    """Sample the matching; lower values favour similar partners. Unset: match by sorted score."""
    sweeps: Annotated[int, Field(ge=20)] = 400
    """Iterations of each Markov chain. The first half is warm-up."""
    max_rows: Count = 5000
    """The most rows to train on. Up to as many are used for validation, and for the test."""

    @model_validator(mode="after")
    def _keeps_the_group_apart(self) -> Self:
        if self.table and not self.label:
            raise ValueError("a table needs label, the column to predict")
        if self.sensitive.casefold() in map(str.casefold, [*self.features, self.label or ""]):
            raise ValueError("the sensitive column can be neither a feature nor the label")
        return self

    @property
    def method_sources(self) -> dict[str, MethodSource]:
        return {"fair_reward": MethodSource(self.namespace)} if self.table else {}
