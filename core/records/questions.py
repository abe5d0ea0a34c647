"""Questions and answers, for unlearning and for evaluations."""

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
    def of(cls, example: Example) -> "Question":
        """Convert an example. A pair's rejected reply serves as a wrong answer."""
        if isinstance(example, Pair):
            return cls(example.origin, example.prompt, example.chosen, wrong=(example.rejected,))
        return cls(example.origin, example.prompt, example.reply)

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
    lengths: Mapping[str, Sequence[float]]  # the length of the reasoning behind each sample
    is_open: bool = False  # the choices were not offered, but are the answers that were given


@dataclass(frozen=True)
class RatedOutput:
    """One system's output for one prompt, with its human rating."""

    prompt: str  # its id
    system: str
    human: float | None
    messages: Messages  # the prompt itself
    text: str | None = None
    image: Path | None = None
    recorded: float | None = None  # a judge's score
