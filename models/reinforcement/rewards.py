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
    reason: str  # it quotes nothing


Score = float | Unscored


@dataclass(frozen=True)
class Reward:
    # Of each text, as a reply to its lesson's prompt.
    score: Callable[[Sequence[Example], Sequence[str]], list[Score]]
    identity: str = ""
    suits: Callable[[Example], bool] = lambda _: True
    needs: str = "prompts"


def answer_of(lesson: Example) -> str | None:
    """The preferred reply, or the only one unless it was disliked."""
    if isinstance(lesson, Pair):
        return reply_text(lesson.chosen)
    return None if lesson.good is False else reply_text(lesson.reply)


def final_text(text: str) -> str:
    """What follows the last `####`, as in GSM8K, or else all of it. Case and spacing go."""
    return " ".join(text.rpartition("####")[2].casefold().split())


def final_number(text: str) -> Fraction | None:
    """The first number after the last `####` or `\\boxed{`, or else the last of all."""
    *before, last = _MARKS.split(_FRACTION.sub(r"\1/\2", text))
    if not (found := _NUMBER.findall(last)):
        return None
    sign, digits, below = found[0 if before else -1]
    return Fraction(digits.replace(",", "")) / int(below or 1) * (-1 if sign else 1)


def matching(final: Callable[[str], object], identity: str, needs: str) -> Reward:
    """1 where a reply and the answer come to the same."""

    def score(lessons: Sequence[Example], texts: Sequence[str]) -> list[Score]:
        both = zip(lessons, texts, strict=True)
        return [float(final(text) == final(answer_of(own) or "")) for own, text in both]

    return Reward(score, identity, lambda own: final(answer_of(own) or "") not in (None, ""), needs)


EXACT = matching(final_text, "exact", "prompts with an answer")
NUMBER = matching(final_number, "number", "prompts whose answer has a number")


def by_pattern(pattern: str) -> Reward:
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except re2.error:
        raise InputError(
            "policy.reward_pattern is no regular expression in RE2's syntax. Correct it."
        ) from None
    if not compiled.groups:
        return Reward(lambda _, texts: [float(bool(compiled.search(t))) for t in texts], pattern)

    def captured(text: str) -> str | None:
        matches = list(compiled.finditer(text))
        return final_text(matches[-1].group(1) or "") if matches else None

    def expected(lesson: Example) -> str:
        return captured(answer := answer_of(lesson) or "") or final_text(answer)

    def score(lessons: Sequence[Example], texts: Sequence[str]) -> list[Score]:
        both = zip(lessons, texts, strict=True)
        return [float(captured(text) == expected(own)) for own, text in both]

    return Reward(score, pattern, lambda own: bool(expected(own)), EXACT.needs)


def by_function(code: UserCode) -> Reward:
    function: Callable[[Messages, str, str | None], Any] = code.load()

    def one(lesson: Example, text: str) -> Score:
        try:
            value = function(deepcopy(lesson.prompt), text, answer_of(lesson))
        except Exception as error:
            return Unscored(f"{code.name} raised {failure_in(error)}")
        return as_score(value, code.name)

    return Reward(lambda lessons, texts: list(map(one, lessons, texts)), code.identity())


def as_score(value: Any, source: str) -> Score:
    try:
        number = None if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        number = None
    if number is None:
        return Unscored(f"{source} returned a {type(value).__name__}, which is no number")
    is_usable = math.isfinite(number) and abs(number) < 1e18  # its square must fit a float32
    return number if is_usable else Unscored(f"{source} returned {number}")
