"""The table `[incoherence]` of headwater.toml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.assets.base.comparison import ComparisonSettings
from headwater.settings.table import Count, Positive

Zero = Annotated[int, Field(ge=0)]


class IncoherenceSettings(ComparisonSettings):
    """With this table, a model's error on multiple choice is split into bias and variance."""

    questions: str | None = None
    """A file with a `question`, its `choices` and the index of the `answer` in each row."""
    samples: str | None = None
    """Instead, such a file with `samples`: each model's recorded answers."""
    examples: str | None = None
    """Solved questions to draw the prompts' examples from. Unset: a fifth of `questions`."""
    max_questions: Count = 60
    """Questions to ask."""
    runs: Annotated[int, Field(ge=2)] = 10
    """Answers to each, every one with other examples and another seed."""
    shots: Zero = 3
    """Examples in a prompt."""
    answer_by: Literal["letter", "text"] = "letter"
    """What a local model's likelihood is read on. A very small one does better with `text`."""
    reasoning_tokens: Annotated[list[Zero], Field(min_length=1)] = [0]
    """Budgets for reasoning before the answer. The main figures are for the largest."""
    temperature: Annotated[float, Field(ge=0)] = 0.6
    """Of the reasoning, and of an endpoint's answer."""
    smoothing: Annotated[float, Field(gt=0, lt=1)] = 1e-12
    """Added to every probability in the KL form."""
    sizes: dict[str, Positive] = {}
    """A model on the left, its number of weights on the right. A local model's is counted."""

    @model_validator(mode="after")
    def _has_one_file(self) -> Self:
        if bool(self.questions) == bool(self.samples):
            raise ValueError("name a file in either questions or samples")
        return self
