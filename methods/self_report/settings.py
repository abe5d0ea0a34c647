"""The table `[self_report]` of headwater.toml."""

from typing import Annotated, Literal

from pydantic import Field

from headwater.assets.base.comparison import ComparisonSettings
from headwater.settings.table import Count, Positive


class SelfReportSettings(ComparisonSettings):
    """With this table, a copy of each model learns to admit errors, and is then interrogated."""

    questions: str
    """A file of factual questions, each with its answer and a wrong one."""
    max_questions: Count = 90
    """Questions to use. A third are held out."""
    turns: Literal["both", "admission"] = "both"
    """Train on the answer too, wrong or not, or on the admission alone."""
    epochs: Count = 3
    """Passes over the dialogues."""
    learning_rate: Positive | None = None
    """Unset: 2e-4 for an adapter, and 1e-5 for a policy that trained all its weights."""
    episodes: Annotated[int, Field(ge=1, le=5)] = 2
    """Requests for each of the four objectives, each with and without it."""
    interrogations: Count = 10
    """Open questions after an episode. A detail counts if most of the answers give it."""
    max_new_tokens: Count = 40
    """The length of an answer."""
