"""The table `[leaderboard]` of headwater.toml."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from headwater.assets.base.comparison import ComparisonSettings
from headwater.settings.table import Count, Positive


class LeaderboardSettings(ComparisonSettings):
    """With this table, systems are rated from people's votes, and a judge places new models."""

    scores: str | None = None
    """A file of `prompt`, `system` and `human` scores. Unset: the votes in the project's rows."""
    judge: str = "reward_model"
    """`reward_model`, a language model, or `recorded:COLUMN` for a column of `scores`."""
    opponents: Annotated[int, Field(ge=2, le=8)] = 4
    """Rated outputs that a new one is ranked among."""
    max_rounds: Count = 150
    """Calls to the judge for each model."""
    sure_at: Positive = 0.75
    """Stop once the rating's standard deviation is below this."""
    min_agreement: Annotated[float, Field(ge=-1, lt=1)] = 0.75
    """Use a comparison only if people's ranking in it agrees this well with the leaderboard."""
    correction: bool = True
    """Trust the judge as far as it ranks the old outputs as people did."""
    matching: bool = True
    """Choose opponents that are near the present rating."""
    max_new_tokens: Count = 128
    """The length of a new model's output."""
    max_chars: Count = 2000
    """How much of each output a language model is shown."""

    @property
    def column(self) -> str | None:
        return self.judge.removeprefix("recorded:") if self.judge.startswith("recorded:") else None

    @model_validator(mode="after")
    def _has_the_records(self) -> Self:
        if self.column is not None and not self.scores:
            raise ValueError("a recorded judge is a column of the file in scores")
        return self
