"""Tests of whether a rewritten prompt still works."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from headwater.compute.protocols import Conversation, LanguageModel
from headwater.curation.minimize.spans import words_of
from headwater.records.schema import Message

_JUDGING = """\
A user asked:
{question}

The first answer:
{reference}

The second answer:
{answer}

Does the second answer meet the user's need as well as the first does?"""


@dataclass(frozen=True)
class Prompt:
    messages: Conversation
    originals: Mapping[str, str] = field(default_factory=dict)  # by what replaced them

    def restore(self, answer: str) -> str:
        """Put the original values back into an answer, as the user would see it."""
        longest_first = sorted(self.originals, key=len, reverse=True)
        pattern = "|".join(map(re.escape, longest_first))
        return re.sub(pattern, lambda m: self.originals[m[0]], answer) if pattern else answer


Utility = Callable[[Prompt], bool]


@dataclass(frozen=True)
class Responder:
    """A model whose answers are cached under `rows`, so that erasing those deletes them."""

    model: LanguageModel
    max_tokens: int
    rows: Collection[str] = ()

    def answer(self, prompt: Prompt) -> str:
        [reply] = self.model.generate([prompt.messages], self.max_tokens, owners=[self.rows])
        return prompt.restore(reply)

    def choose(self, messages: Conversation, options: Sequence[str]) -> int | None:
        return self.model.choose(messages, options, [self.rows])


def gives_answer(responder: Responder, gold: str, choices: Sequence[str] = ()) -> Utility:
    """Test that the model picks `gold` from the choices or, without any, says it in its answer."""

    def works(prompt: Prompt) -> bool:
        if choices:
            return responder.choose(prompt.messages, choices) == choices.index(gold)
        answer = responder.answer(prompt)
        return f" {' '.join(words_of(gold))} " in f" {' '.join(words_of(answer))} "

    return works


def keeps_likelihood(
    responder: Responder, fullest: Prompt, reply: str, tolerance: float
) -> Utility:
    """Test that the reply loses at most `tolerance` nats, compared with the fullest prompt."""

    def score(prompt: Prompt) -> float:
        return responder.model.score(prompt.messages, [reply], [responder.rows])[0]

    return lambda prompt: score(prompt) >= score(fullest) - tolerance


def satisfies_judge(responder: Responder, fullest: Prompt, judge: Responder) -> Utility:
    """Test that a judge finds the answer as good as the answer to the fullest prompt."""

    @cache
    def reference() -> str:
        return responder.answer(Prompt(fullest.messages))  # with no value restored

    def works(prompt: Prompt) -> bool:
        # Only what the fullest prompt discloses is restored, so the judge learns no more than that.
        shown = {new: old for new, old in prompt.originals.items() if new not in fullest.originals}
        answer = responder.answer(Prompt(prompt.messages, shown))
        question = _JUDGING.format(
            question=fullest.messages[-1]["content"], reference=reference(), answer=answer
        )
        messages = [Message(role="user", content=question)]
        if not (answer and reference()):  # two empty answers are equal, and show nothing
            return False
        return answer == reference() or judge.choose(messages, ["Yes", "No"]) == 0

    return works
