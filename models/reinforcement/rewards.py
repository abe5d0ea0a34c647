"""Rewards that need no model: a match with the row's own answer, or the user's function."""

import math
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import re2

from headwater.errors import InputError
from headwater.records.examples import Example, Messages, Pair
from headwater.records.schema import reply_text
from headwater.settings.user_code import UserCode, failure_in

_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,30})(?:\.\d{1,30})?|\.\d{1,30}"
_NUMBER = re.compile(
    rf"(?:(?<![\w)])([-\u2212])[$€£]?)?({_DIGITS})(?:/([1-9]\d{{0,29}}))?", re.ASCII
)
_MARKS = re.compile(r"####|\\boxed\{")
_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")


@dataclass(frozen=True)
class Unscored:
    """Why a sample has no reward."""

    reason: str  # free of the sample's text


Score = float | Unscored
BatchScorer = Callable[[Sequence[Example], Sequence[str]], list[Score]]


@dataclass(frozen=True)
class Reward:
    score: BatchScorer  # scores each text as a reply to its example's prompt
    identity: str = ""  # changes whenever the scores could
    can_score: Callable[[Example], bool] = lambda _: True
    needs: str = "prompts"  # describes the examples that it can score, for messages


def answer_of(example: Example) -> str | None:
    """Return a pair's preferred reply, or a single reply unless it was disliked."""
    if isinstance(example, Pair):
        return reply_text(example.chosen)
    return None if example.good is False else reply_text(example.reply)


def final_text(text: str) -> str:
    """Return what follows the last `####` (as in GSM8K), or all, with case and spacing folded."""
    return " ".join(text.rpartition("####")[2].casefold().split())


def final_number(text: str) -> Fraction | None:
    """Return the first number after the last `####` or `\\boxed{`, or else the last number."""
    *before, last = _MARKS.split(_FRACTION.sub(r"\1/\2", text))
    if not (numbers := _NUMBER.findall(last)):
        return None
    sign, digits, denominator = numbers[0 if before else -1]
    return Fraction(digits.replace(",", "")) / int(denominator or 1) * (-1 if sign else 1)


def _batched(score: Callable[[Example, str], Score]) -> BatchScorer:
    return lambda examples, texts: [score(*pair) for pair in zip(examples, texts, strict=True)]


def _matching(extract: Callable[[str], object], identity: str, needs: str) -> Reward:
    """Reward 1 if `extract` gives the same for the reply as for the example's answer."""

    def score(example: Example, text: str) -> Score:
        return float(extract(text) == extract(answer_of(example) or ""))

    def can_score(example: Example) -> bool:
        return extract(answer_of(example) or "") not in (None, "")

    return Reward(_batched(score), identity, can_score, needs)


EXACT = _matching(final_text, "exact", "prompts with an answer")
NUMBER = _matching(final_number, "number", "prompts whose answer has a number")


def by_pattern(pattern: str) -> Reward:
    """Reward 1 if the reply matches. With a group, what it captures must also be the answer."""
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except re2.error:
        message = "policy.reward_pattern is no regular expression in RE2's syntax. Correct it."
        raise InputError(message) from None
    if not compiled.groups:
        return Reward(lambda _, texts: [float(bool(compiled.search(t))) for t in texts], pattern)

    def captured(text: str) -> str | None:
        matches = list(compiled.finditer(text))
        return final_text(matches[-1].group(1) or "") if matches else None

    def expected(example: Example) -> str:
        return captured(answer := answer_of(example) or "") or final_text(answer)

    score = _batched(lambda example, text: float(captured(text) == expected(example)))
    return Reward(score, pattern, lambda example: bool(expected(example)), EXACT.needs)


def by_function(code: UserCode) -> Reward:
    """Reward by the user's `function(prompt, reply, answer)`. If it raises, there is no score."""
    function: Callable[[Messages, str, str | None], Any] = code.load()

    def score(example: Example, text: str) -> Score:
        try:
            value = function(deepcopy(example.prompt), text, answer_of(example))
        except Exception as error:
            return Unscored(f"{code.name} raised {failure_in(error)}")
        return as_score(value, code.name)

    return Reward(_batched(score), code.identity())


def as_score(value: Any, source: str) -> Score:
    """Convert what `source` returned to a finite float, or say why that is not possible."""
    try:
        number = None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        number = None
    if number is None:
        return Unscored(f"{source} returned a {type(value).__name__}, which is no number")
    is_usable = math.isfinite(number) and abs(number) < 1e18  # its square must fit a float32
    return number if is_usable else Unscored(f"{source} returned {number}")
