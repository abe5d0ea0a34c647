"""Parse labels, numbers, times and structures, as files spell them."""

import ast
import json
import math
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import product
from typing import Any

from headwater.curation.intake.questions import UnclearError
from headwater.curation.intake.rows import UnreadableError, fold, is_blank, is_too_deep

_UP = "true 1 up thumbs_up thumbsup thumb_up like liked good positive yes y upvote helpful 👍"
_DOWN = "false 0 -1 down thumbs_down thumbsdown thumb_down dislike disliked bad negative no n"
_DOWN += " downvote unhelpful 👎"
_THUMBS = dict.fromkeys(_UP.split(), 1.0) | dict.fromkeys(_DOWN.split(), 0.0)
_SIDE = re.compile(
    r"(?:(?:model|response|answer|output|reply|completion|option|assistant)_?)?(a|b|\d)"
    r"(?:(?:_is)?(?:_much|_slightly|_somewhat)?_better|_wins)?"
)
_SIDES = {"left": "a", "first": "a", "leftvote": "a", "right": "b", "second": "b", "rightvote": "b"}
_TIES = ("tie", "both", "equal", "draw", "same", "neither")
NUMBERED_WINNER = "has a number for its winner, and it is not clear which reply that means."
NUMBERINGS = (
    {"labels": {"0": "a", "1": "b", "2": "tie"}},
    {"labels": {"1": "a", "2": "b", "0": "tie"}},
    {"labels": {"1": "a", "0": "b"}},
    {"labels": {"-3": "a", "-2": "a", "-1": "a", "0": "tie", "1": "b", "2": "b", "3": "b"}},
)
_FORMATS_WITH_MONTH_NAMES = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", ", %I:%M %p")
_EARLIEST_IN_SECONDS = 1e8  # 1973: a smaller number is a duration, or a spreadsheet's day count
_LATEST_IN_SECONDS = 1e11  # the year 5138: a larger Unix time is in a finer unit
_LONGEST_LITERAL = 2**20
_NO_NUMBER = ("n_a", "na", "nan", "none", "null")
# NumPy prints a list without commas: ['a' 'b'].
_ELEMENT = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[}\]])(\s+(?=['"{\[]))?""")


def decode(value: Any) -> Any:
    """Parse text that spells a list or an object, in JSON or Python. Leave other values alone."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{", '"[', '"{'))):
        return value
    decoded = value
    try:
        decoded = json.loads(value, parse_float=Decimal, strict=False)
        decoded = decode(decoded) if isinstance(decoded, str) else decoded  # encoded twice
    except (ValueError, ArithmeticError, RecursionError):
        failures = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)
        with suppress(*failures), warnings.catch_warnings(action="ignore"):
            if len(value) <= _LONGEST_LITERAL:
                with_commas = _ELEMENT.sub(lambda m: m[1] + ("," if m[2] else ""), value.strip())
                decoded = ast.literal_eval(with_commas)
    if decoded is value and "\xa0" in value:  # no-break spaces, from being copied off a page
        decoded = decode(value.replace("\xa0", " "))
    return decoded if isinstance(decoded, list | dict) and not is_too_deep(decoded) else value


def as_list(value: Any) -> list[Any]:
    if not isinstance(decoded := decode(value), list):
        raise UnreadableError("missing_field" if is_blank(value) else "not_a_list")
    return decoded


def normalize_label(value: Any) -> str:
    """Give a label one spelling: 1, 1.0 and " 1" become "1", and "Thumbs Up" "thumbs_up"."""
    text = str(value).strip()[:100].rstrip("\ufe0f🏻🏼🏽🏾🏿")
    if whole := re.fullmatch(r"\+?(-?\d+)(?:[.,]0*)?", text):
        return whole[1]
    return fold(text) or text


def parse_number(value: Any) -> float | None:
    if is_blank(value) or (isinstance(value, str) and normalize_label(value) in _NO_NUMBER):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        # A comma before one or two digits is a decimal comma. In 1,234 it is ambiguous.
        number = float(re.sub(r",(?=\d\d?\s*$)", ".", value) if isinstance(value, str) else value)
        if math.isfinite(number):
            return number
    raise UnreadableError("not_a_number")


def is_thumb(value: Any) -> bool:
    return normalize_label(value) in _THUMBS


def parse_thumb(value: Any) -> float | None:
    if is_blank(value):
        return None
    if not is_thumb(value):
        raise UnreadableError("label_is_not_up_or_down")
    return _THUMBS[normalize_label(value)]


def is_true(value: Any) -> bool:
    return normalize_label(value) in ("true", "t", "1", "yes", "y")


def is_false(value: Any) -> bool:
    return normalize_label(value) in ("false", "f", "0", "no", "n")


def parse_winner(value: Any, sides: tuple[str, str], models: Sequence[Any] = ()) -> float:
    """Return 1 if the first side won, 0 if the second did, and 0.5 for a tie.

    `sides` is how the columns are told apart: ("a", "b"), ("1", "2") or ("0", "1"). A number means
    something only beside numbered columns. The label may also name one of the two `models`.
    """
    if is_blank(value):
        raise UnreadableError("no_label")
    label = normalize_label(value)
    side = match[1] if (match := _SIDE.fullmatch(label)) else _SIDES.get(label)
    if side in ("a", "b", *sides):
        return float(side in ("a", sides[0]))
    if label.startswith(_TIES) or (side == "0" and sides == ("1", "2")):
        return 0.5
    if value in models and models[0] != models[1]:
        return float(value == models[0])
    if side or re.fullmatch(r"-\d", label):
        raise UnclearError(NUMBERED_WINNER, *NUMBERINGS)
    raise UnreadableError("unknown_label")


def parse_time(value: Any, time_format: str | None = None) -> datetime | None:
    """Return a naive time in UTC. A time that names no zone is taken to be in UTC."""
    if is_blank(value):
        return None
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str):
            value = _read_time(value.strip(), time_format)
        if isinstance(value, int | float | Decimal) and float(value) >= _EARLIEST_IN_SECONDS:
            unit = next((u for u in (1, 1e3, 1e6) if float(value) / u < _LATEST_IN_SECONDS), 1e9)
            value = datetime.fromtimestamp(float(value) / unit, UTC)
        if isinstance(value, datetime):
            return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        if isinstance(value, date):
            return datetime.combine(value, time())
    raise UnreadableError("time_needs_a_format")


def _read_time(text: str, time_format: str | None) -> datetime | float:
    if time_format:
        return datetime.strptime(text, time_format)  # noqa: DTZ007
    days = _FORMATS_WITH_MONTH_NAMES if re.search("[A-Za-z]{3}", text[:12]) else ()
    for day, clock in product(days, _CLOCKS):
        with suppress(ValueError):
            return _read_time(text, day + clock)
    if len(text) > 8 and text.replace(".", "", 1).isdigit():
        return float(text)
    text = re.sub(r"(\d) (?=[+-]\d\d:?\d\d$)", r"\1", text)
    with_dashes = re.sub(r"^(\d{4})[/.](\d\d)[/.]", r"\1-\2-", text)
    return datetime.fromisoformat(with_dashes.removesuffix(" UTC"))
