"""The table `[leaderboard]` of headwater.toml."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from headwater.assets.base.comparison import ComparisonSettings
from headwater.settings.table import Count, Positive


class LeaderboardSettings(ComparisonSettings):
    """With this table, systems are rated from people's votes, and a judge places new models."""

    scores: str | None = None
    """A file of `prompt`, `system`, and `human` scores or `rank`s. Unset: the project's votes."""
    judge: str = "reward_model"
    """The judge: `reward_model`, a language model, or `recorded:COLUMN` of `scores`."""
    opponents: Annotated[int, Field(ge=2, le=8)] = 4
    """The most rated outputs that a new one is ranked among in one call."""
    max_rounds: Count = 150
    """The most calls to the judge for each model."""
    sure_at: Positive = 0.75
    """Stop once the rating's standard deviation is below this."""
    min_agreement: Annotated[float, Field(ge=-1, lt=1)] = 0.75
    """The Spearman correlation with the board that people's ranking must exceed in a comparison."""
    correction: bool = True
    """Weight each update by how well the judge ranked the rated outputs as people did."""
    matching: bool = True
    """Choose opponents whose ratings are near the new model's current one."""
    max_new_tokens: Count = 128
    """The most tokens in a new model's output."""
    max_chars: Count = 2000
    """The most characters of the request and of each output that a language model judge sees."""

    @property
    def judge_column(self) -> str | None:
        return self.judge.removeprefix("recorded:") if self.judge.startswith("recorded:") else None

    @model_validator(mode="after")
    def _recorded_judge_has_scores(self) -> Self:
        if self.judge_column is not None and not self.scores:
            raise ValueError("a recorded judge needs a file in leaderboard.scores")
        return self
