"""Questions and answers, as models are made to forget them or are examined on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from headwater.records.examples import Example, Messages, Origin, Pair, Reply


@dataclass(frozen=True)
class Question:
    origin: Origin  # its `opening` names its group: questions that are not independent
    prompt: Messages
    answer: Messages
    paraphrase: Messages | None = None
    wrong: tuple[Messages, ...] = ()

    @classmethod
    def of(cls, lesson: Example) -> "Question":
        """A pair's rejected reply serves as a wrong answer."""
        if isinstance(lesson, Pair):
            return cls(lesson.origin, lesson.prompt, lesson.chosen, wrong=(lesson.rejected,))
        return cls(lesson.origin, lesson.prompt, lesson.reply)

    @property
    def group(self) -> str:
        return self.origin.opening

    def as_example(self) -> Reply:
        return Reply(self.origin, self.prompt, self.answer)


@dataclass(frozen=True)
class MultipleChoice:
    question: str
    choices: Sequence[str]
    answer: int
    samples: Mapping[str, Sequence[Sequence[float] | None]]  # each model's recorded probabilities
    lengths: Mapping[str, Sequence[float]]  # of the reasoning behind each


@dataclass(frozen=True)
class RatedOutput:
    """What one system made of one prompt, and what people thought of it."""

    prompt: str  # its id
    system: str
    human: float | None
    messages: Messages  # the prompt itself
    text: str | None = None
    image: Path | None = None
    recorded: float | None = None  # a judge's score
