"""The table `[fair_reward]` of headwater.toml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.assets.training.cases import ScorerSettings
from headwater.settings.methods import OwnSource
from headwater.settings.table import Count, Positive, Value


class FairRewardSettings(ScorerSettings):
    """With this table, a Bayesian scorer is held to score two groups alike."""

    sensitive: str
    """The column, or the sources' field, that gives the group. It is stored nowhere."""
    table: str | None = None
    """A file of rows. Unset: the project's good and bad replies, as embeddings."""
    positive: Value | None = None
    """The label's value that counts as good. Unset: 1, true, yes and the like."""
    protected: Value | None = None
    """One group's value; every other is the second group. Unset: there must be just two."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The largest parity gap to accept: the Wasserstein distance between the groups' scores."""
    penalties: Annotated[list[Annotated[float, Field(ge=0)]], Field(min_length=1)] = [
        0,
        0.3,
        1,
        3,
        10,
        30,
    ]
    """The weights to try. The best on validation that is within the tolerance is taken."""
    method: Literal["matched", "variational"] = "matched"
    """The posterior to register. The report has both."""
    matching_temperature: Positive = 1.0
    """The lower, the more that partners must resemble each other. It counts for each pair."""
    sweeps: Annotated[int, Field(ge=20)] = 400
    """Of each chain. The first half is warm-up."""
    chains: Annotated[int, Field(ge=2, le=16)] = 2
    """For each penalty."""
    max_rows: Count = 5000
    """Rows to sample the posterior on. Up to as many validate it, and test it."""

    @model_validator(mode="after")
    def _keeps_the_group_apart(self) -> Self:
        if self.table and not self.label:
            raise ValueError("a table needs label, the column to predict")
        if self.sensitive.casefold() in (
            name.casefold() for name in [*self.features, self.label or ""]
        ):
            raise ValueError("the sensitive column can be neither a feature nor the label")
        return self

    @property
    def own_sources(self) -> dict[str, OwnSource]:
        return {"fair_reward": OwnSource(self.namespace)} if self.table else {}
