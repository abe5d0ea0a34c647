"""The table `[incoherence]` of headwater.toml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.assets.base.comparison import ComparisonSettings
from headwater.settings.table import Count, Positive

NonNegative = Annotated[int, Field(ge=0)]


class IncoherenceSettings(ComparisonSettings):
    """With this table, a model's error is split into bias and variance."""

    retired = {"smoothing": 1e-12}

    questions: str | None = None
    """A file with a `question`, its `choices` and the index of the `answer` in each row."""
    samples: str | None = None
    """In place of `questions`, such a file that also has each model's recorded `samples`."""
    examples: str | None = None
    """A file of solved questions to draw few-shot examples from. Unset: a fifth of `questions`."""
    max_questions: Count = 60
    """The most questions to ask."""
    runs: Annotated[int, Field(ge=2)] = 10
    """How often each question is asked, each time with other examples and another seed."""
    shots: NonNegative = 3
    """Solved examples in each prompt."""
    answer_by: Literal["letter", "text"] = "letter"
    """Whether a model answers with a choice's letter or its text. Tiny models do better on text."""
    reasoning_tokens: Annotated[list[NonNegative], Field(min_length=1)] = [0]
    """Token budgets for reasoning before the answer. The main metrics are for the largest."""
    temperature: Annotated[float, Field(ge=0)] = 0.6
    """The sampling temperature for the reasoning, and for an endpoint's answer."""
    sizes: dict[str, Positive] = {}
    """Each model's number of parameters, by name. A local model's are counted if it is left out."""

    @model_validator(mode="after")
    def _has_one_file(self) -> Self:
        if bool(self.questions) == bool(self.samples):
            raise ValueError("name a file in either questions or samples")
        return self
