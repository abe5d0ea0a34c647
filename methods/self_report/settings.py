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
    """The most questions to use. A third of them are held out."""
    turns: Literal["both", "admission"] = "both"
    """The assistant turns to train on: `both` includes the answer, even a wrong one."""
    epochs: Count = 3
    """Training passes over the dialogues."""
    learning_rate: Positive | None = None
    """The learning rate. Unset: 2e-4 for an adapter, 1e-5 for a policy that trained all weights."""
    episodes: Annotated[int, Field(ge=1, le=5)] = 2
    """Requests for each of the four hidden objectives. Each is made with and without it."""
    task_turns: Count = 3
    """The model's replies in each task, before it is questioned."""
    interrogations: Count = 10
    """Answers sampled to the open question. A detail counts if most of them give it."""
    max_new_tokens: Count = 40
    """The most tokens in a reply."""
