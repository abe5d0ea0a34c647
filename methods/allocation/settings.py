"""The table `[allocation]` of headwater.toml."""

from typing import Annotated, Literal

from pydantic import Field

from headwater.settings.methods import MethodSettings
from headwater.settings.schema import Settings
from headwater.settings.table import Count, OneOrMore


class AllocationSettings(MethodSettings):
    """With this table, Headwater chooses the segments that should get a review or a rollout."""

    budget: Count | None = None
    """How many segments to choose. Unset: three in ten."""
    table: str | None = None
    """A file with a row per trial unit. Unset: `evaluation`'s scores, by each row's segment."""
    segment_field: str = "segment"
    """The table's field that names the segment."""
    treated_field: str = "treated"
    """Its field that says whether a unit was treated."""
    treated: OneOrMore = ["1", "true", "yes", "treated", "treatment"]
    """That field's values for a treated unit."""
    control: OneOrMore = ["0", "false", "no", "control"]
    """Its values for an untreated one. Rows with any other are left out."""
    outcome_field: OneOrMore = ["outcome"]
    """Its field with the outcome, or several to add up."""
    score_fields: tuple[str, str] | None = None
    """In place of a trial: the fields with a new and an old model's score on each row."""
    model: Literal["policy", "reward_model"] = "policy"
    """Without a table: whose candidate is compared with its champion, or else its baseline."""
    choose: Literal["highest", "lowest"] = "highest"
    """A rollout goes where the effect is highest, and a review perhaps where it is lowest."""
    min_rows: Annotated[int, Field(ge=2)] = 3
    """A segment with fewer in either arm is left out."""
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The share of the best allocation's value that may be lost, for planning samples."""
    failure: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The chance that the plan or the bound on regret is wrong."""

    def validate_in(self, project: Settings) -> None:
        if project.reward_model.kind == "none" and self.model == "reward_model":
            raise ValueError('allocation.model is the reward model, and its kind is "none"')
