"""A row as a file format yields it, before any layout has read it."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from headwater.curation.intake.vocabulary import WITHOUT_UNDERSCORES
from headwater.errors import InputError

MAX_ROW_CHARS = 16 * 2**20
MAX_NESTING = 64


class UnreadableError(Exception):
    """One row cannot be used. The message is a reason code, never the row's text."""


class Unparsed(str):
    """A line of JSON, left for the worker that reads its batch to parse."""


class Cell(str):
    """Text from a table, where it may also stand for a number, a list or an object."""


Fields = dict[str, Any]


class MappedRow(Fields):
    """A row under Headwater's names for its fields, as a layout reads it."""

    original: Fields  # under the file's names, where its people and its time are looked for
    preset: str | None = None
    mapped: Collection[str] = ()  # the fields that a mapping filled in
    joined: Sequence[tuple[str, int]] = ()  # the file and line of all that was joined to it
    # Set for the rows of a chat log, which are sorted and parted by them.
    author: str | None = None
    time: datetime | None = None

    @classmethod
    def of(
        cls,
        fields: Fields,
        original: Fields,
        preset: str | None = None,
        mapped: Collection[str] = (),
    ) -> "MappedRow":
        row = cls(fields)
        row.original, row.preset, row.mapped = original, preset, mapped
        return row


NumberedRow = tuple[int, Fields | UnreadableError]  # with its line, row or item number, from 1
Lazy = tuple[int, Fields | UnreadableError | Unparsed]
IsHeader = Callable[[list[str]], bool]  # whether a table's row, as field names, is its header


def too_long(name: str, location: str) -> InputError:
    limit = MAX_ROW_CHARS >> 20
    return InputError(f"{name}, {location} is longer than the limit of {limit} MiB. Remove it.")


@lru_cache(4096)
def fold(name: str) -> str:
    """Normalize a field's name, so that ` User ID`, `user-id` and `user_id` are the same field."""
    plain = re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
    return WITHOUT_UNDERSCORES.get(plain, plain)


def folded(row: Fields) -> Fields:
    """Normalize a row's field names. Where two collide, the one that was already normal wins."""
    already_normal = {name: value for name, value in row.items() if name == fold(str(name))}
    return {fold(str(name)): value for name, value in row.items()} | already_normal


def as_row(value: Any) -> Fields | UnreadableError:
    if not isinstance(value, dict):
        return UnreadableError("not_an_object")
    return UnreadableError("too_deeply_nested") if is_too_deep(value) else folded(value)


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nested = [node for node in level if isinstance(node, dict | list | tuple)]
        if not (level := [c for v in nested for c in (v.values() if isinstance(v, dict) else v)]):
            return False
    return True


def is_blank(value: Any) -> bool:
    """Whether a value is null, NaN or only white space."""
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def find_field(row: Fields, names: Iterable[str]) -> str | None:
    """Return the first of these names that the row has, preferring a field that is filled in."""
    present = None
    for name in names:
        if name in row:
            if not is_blank(row[name]):
                return name
            present = present or name
    return present


def first(row: Fields, *names: str) -> Any:
    """Return the value of the first of these fields that is filled in, or a blank."""
    return row.get(find_field(row, names) or "")


def identifiers(value: Any) -> list[str]:
    """Return a value's ids as text, so that 7, 7.0 and "7" are one person and "007" is another."""
    if isinstance(value, list):
        return [identifier for element in value for identifier in identifiers(element)]
    if is_blank(value):
        return []
    if not isinstance(value, str | int | float | Decimal | UUID):
        raise UnreadableError("id_is_not_text_or_number")
    # A column of whole numbers with a gap in it is saved by pandas as 7.0.
    text = str(value).strip()
    return [re.sub(r"^(0|[1-9]\d*)\.0$", r"\1", text) if type(value) is not str else text]
