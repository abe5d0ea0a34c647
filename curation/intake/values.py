"""Labels, numbers, times and structures, as files spell them."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from headwater.curation.intake.rows import UnreadableError, fold, is_blank, is_too_deep

_UP = "true 1 up thumbs_up thumbsup thumb_up like liked good positive yes y upvote helpful 👍"
_DOWN = "false 0 -1 down thumbs_down thumbsdown thumb_down dislike disliked bad negative no n"
_DOWN += " downvote unhelpful 👎"
_THUMBS = dict.fromkeys(_UP.split(), 1.0) | dict.fromkeys(_DOWN.split(), 0.0)
_SIDE = re.compile(
    r"(?:(?:model|response|answer|output|reply|completion|option|assistant)_?)?(a|b|\d)(?:_is_better|_wins)?"
)
_SIDES = {"left": "a", "first": "a", "leftvote": "a", "right": "b", "second": "b", "rightvote": "b"}
_TIES = ("tie", "both", "equal", "draw", "same", "neither")
_MONTH_NAMES = ("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y")
_EARLIEST_IN_SECONDS = 1e8  # 1973: a smaller number is a duration, or a spreadsheet's day count
_LATEST_IN_SECONDS = 1e11  # the year 5138: a larger Unix time is in a finer unit
_LONGEST_LITERAL = 2**20


def decode(value: Any) -> Any:
    """The list or object that a text spells, as JSON or a Python literal. Otherwise, the value."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    found = value
    try:
        found = json.loads(value, parse_float=Decimal, strict=False)
    except (ValueError, ArithmeticError, RecursionError):
        failures = (ValueError, TypeError, SyntaxError, MemoryError, RecursionError)
        with suppress(*failures), warnings.catch_warnings(action="ignore"):
            found = ast.literal_eval(value.strip()) if len(value) <= _LONGEST_LITERAL else value
    return found if isinstance(found, list | dict) and not is_too_deep(found) else value


def as_list(value: Any) -> list[Any]:
    if not isinstance(found := decode(value), list):
        raise UnreadableError("missing_field" if is_blank(value) else "not_a_list")
    return found


def word(value: Any) -> str:
    """A label's spelling: 1, 1.0 and " 1" are all "1", and "Thumbs Up" is "thumbs_up"."""
    text = str(value).strip()[:100]
    if whole := re.fullmatch(r"\+?(-?\d+)(?:[.,]0*)?", text):
        return whole[1]
    return fold(text) or text


def parse_number(value: Any) -> float | None:
    if is_blank(value) or (
        isinstance(value, str) and word(value) in ("n_a", "na", "nan", "none", "null")
    ):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        # A comma before one or two digits is a decimal comma. In 1,234 it is ambiguous.
        number = float(re.sub(r",(?=\d\d?\s*$)", ".", value) if isinstance(value, str) else value)
        if math.isfinite(number):
            return number
    raise UnreadableError("not_a_number")


def is_thumb(value: Any) -> bool:
    return word(value) in _THUMBS


def parse_thumb(value: Any) -> float | None:
    if is_blank(value):
        return None
    if word(value) not in _THUMBS:
        raise UnreadableError("label_is_not_up_or_down")
    return _THUMBS[word(value)]


def parse_rating(value: Any, scale: tuple[float, float]) -> float | None:
    """From 0 to 1. A word such as "up" counts whatever the scale."""
    if isinstance(value, bool | str) and word(value) in _THUMBS and not word(value)[-1].isdigit():
        return _THUMBS[word(value)]
    if (number := parse_number(value)) is None:
        return None
    if not scale[0] <= number <= scale[1]:
        raise UnreadableError("rating_is_off_the_scale")
    return (number - scale[0]) / (scale[1] - scale[0])


def parse_winner(
    value: Any, sides: tuple[str, str], row_names: tuple[Any, Any] = (None, None)
) -> float:
    """1 if the first side won, 0 if the second, 0.5 for a tie.

    `sides` is how the columns are told apart: ("a", "b"), ("1", "2") or ("0", "1"). A number means
    something only beside numbered columns. `row_names` are the two models' names.
    """
    if is_blank(value):
        raise UnreadableError("no_label")
    said = word(value)
    side = match[1] if (match := _SIDE.fullmatch(said)) else _SIDES.get(said)
    if side in ("a", "b", *sides):
        return float(side in ("a", sides[0]))
    if said.startswith(_TIES) or (side == "0" and sides == ("1", "2")):
        return 0.5
    if value in row_names and row_names[0] != row_names[1]:
        return float(value == row_names[0])
    raise UnreadableError("numeric_label_is_ambiguous" if side else "unknown_label")


def parse_time(value: Any, form: str | None = None) -> datetime | None:
    """A time in UTC, without its zone. One that names no zone is taken to be in UTC."""
    if is_blank(value):
        return None
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str):
            value = _read_time(value.strip(), form)
        if isinstance(value, int | float | Decimal) and float(value) >= _EARLIEST_IN_SECONDS:
            unit = next((u for u in (1, 1e3, 1e6) if float(value) / u < _LATEST_IN_SECONDS), 1e9)
            value = datetime.fromtimestamp(float(value) / unit, UTC)
        if isinstance(value, datetime):
            return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        if isinstance(value, date):
            return datetime.combine(value, time())
    raise UnreadableError("time_needs_a_format")


def _read_time(text: str, form: str | None) -> datetime | float:
    if form:
        return datetime.strptime(text, form)  # noqa: DTZ007
    for known in _MONTH_NAMES if re.search("[A-Za-z]{3}", text[:12]) else ():
        with suppress(ValueError):
            return _read_time(text, known)
    if len(text) > 8 and text.replace(".", "", 1).isdigit():
        return float(text)
    return datetime.fromisoformat(
        re.sub(r"^(\d{4})[/.](\d\d)[/.]", r"\1-\2-", text).removesuffix(" UTC")
    )
