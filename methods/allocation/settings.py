"""The table `[allocation]` of headwater.toml."""

from typing import Annotated, Literal

from pydantic import Field

from headwater.settings.methods import MethodSettings
from headwater.settings.schema import Settings
from headwater.settings.table import Count, OneOrMore


class AllocationSettings(MethodSettings):
    """With this table, Headwater chooses the segments that should get a review or a rollout."""

    retired = {"failure": 0.05}

    budget: Count | None = None
    """How many segments to choose. Unset: 30% of them."""
    table: str | None = None
    """A file with one row per trial unit. Unset: `evaluation`'s scores, grouped by segment."""
    segment_field: str = "segment"
    """The field of `table` that names the segment."""
    treated_field: str = "treated"
    """The field of `table` that says whether a unit was treated."""
    treated: OneOrMore = ["1", "true", "yes", "treated", "treatment"]
    """Values of `treated_field` that mark a treated unit."""
    control: OneOrMore = ["0", "false", "no", "control"]
    """Values of `treated_field` that mark a control unit. Rows in neither arm are left out."""
    outcome_field: OneOrMore = ["outcome"]
    """The field of `table` that holds the outcome, or several fields to add up."""
    score_fields: tuple[str, str] | None = None
    """The fields of `table` with a new and an old model's scores, if it is not a trial."""
    model: Literal["policy", "reward_model"] = "policy"
    """Without `table`, the model whose candidate is compared with its champion or baseline."""
    choose: Literal["highest", "lowest"] = "highest"
    """Which effects to choose: the highest for a rollout, or perhaps the lowest for a review."""
    min_rows: Annotated[int, Field(ge=2)] = 3
    """The fewest rows that a segment needs in each arm. A segment with fewer is left out."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The share of the best allocation's value that may be lost. It sets the sample sizes."""

    def validate_in(self, project: Settings) -> None:
        if project.reward_model.kind == "none" and self.model == "reward_model":
            raise ValueError('allocation.model is "reward_model", but reward_model.kind is "none"')
