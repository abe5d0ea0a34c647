"""A question with its answer, as models are made to forget it or are examined on it."""

from dataclasses import dataclass

from headwater.lessons import Lesson, Messages, Origin, Pair, Reply


@dataclass(frozen=True)
class Question:
    origin: Origin  # its `opening` names its group: questions that are not independent
    prompt: Messages
    answer: Messages
    paraphrase: Messages | None = None
    wrong: tuple[Messages, ...] = ()

    @classmethod
    def of(cls, lesson: Lesson) -> "Question":
        """A pair's rejected reply serves as a wrong answer."""
        if isinstance(lesson, Pair):
            return cls(lesson.origin, lesson.prompt, lesson.chosen, wrong=(lesson.rejected,))
        return cls(lesson.origin, lesson.prompt, lesson.reply)

    @property
    def group(self) -> str:
        return self.origin.opening

    def as_lesson(self) -> Reply:
        return Reply(self.origin, self.prompt, self.answer)
