"""A row as a container yields it, before any layout has read it."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

MAX_ROW_CHARS = 16 * 2**20
MAX_NESTING = 64

Fields = dict[str, Any]


class UnreadableError(Exception):
    """One row cannot be used. The message is a reason code, never the row's text."""


class Unparsed(str):
    """A line of JSON, left for whoever reads its batch to parse."""


Lazy = tuple[int, Fields | UnreadableError | Unparsed]
Item = tuple[int, Fields | UnreadableError]  # with its line, row or item number, from 1
IsHeader = Callable[[list[str]], bool]


class Cell(str):
    """Text from a table, where it may also stand for a number, a list or an object."""


@lru_cache(4096)
def fold(name: str) -> str:
    """One spelling for a field's name: ` User ID`, `user-id` and `user_id` are the same field."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def as_row(value: Any) -> Fields | UnreadableError:
    if not isinstance(value, dict):
        return UnreadableError("not_an_object")
    return UnreadableError("too_deeply_nested") if is_too_deep(value) else folded(value)


def folded(value: Fields) -> Fields:
    """Where two names fold to one, the one that was already spelt that way wins."""
    return {fold(str(k)): v for k, v in value.items()} | {
        k: v for k, v in value.items() if k == fold(str(k))
    }


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nested = [item for item in level if isinstance(item, dict | list | tuple)]
        if not (level := [c for v in nested for c in (v.values() if isinstance(v, dict) else v)]):
            return False
    return True


def is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def named(row: Fields, names: Iterable[str]) -> str | None:
    """The first of these fields that the row has, preferring one that is filled in."""
    present = None
    for name in names:
        if name in row:
            if not is_blank(row[name]):
                return name
            present = present or name
    return present


def first(row: Fields, *names: str) -> Any:
    return row.get(named(row, names) or "")


ABSENT = object()


def look_up(row: Fields, path: str) -> Any:
    """A field's value, or ABSENT. Dots reach into objects and lists."""
    if fold(path) in row:
        return row[fold(path)]
    value: Any = row
    for part in path.split("."):
        if isinstance(value, list) and part.isdecimal() and int(part) < len(value):
            value = value[int(part)]
        elif (
            not isinstance(value, dict)
            or (value := folded(value).get(fold(part), ABSENT)) is ABSENT
        ):
            return ABSENT
    return value


def identifiers(value: Any) -> list[str]:
    """Ids as text, so that 7, 7.0 and "7" are one person while "007" is another."""
    if isinstance(value, list):
        return [identifier for item in value for identifier in identifiers(item)]
    if is_blank(value):
        return []
    if not isinstance(value, str | int | float | Decimal | UUID):
        raise UnreadableError("id_is_not_text_or_number")
    # A column of whole numbers with a gap in it is saved by pandas as 7.0.
    text = str(value).strip()
    return [re.sub(r"^(0|[1-9]\d*)\.0$", r"\1", text) if type(value) is not str else text]
