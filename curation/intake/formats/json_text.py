"""Read JSON Lines, and stream JSON documents one row at a time."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import IO, Any

from headwater.curation.intake import rows
from headwater.curation.intake.formats.text import read_lines
from headwater.curation.intake.rows import Fields, Lazy, NumberedRow, Unparsed, UnreadableError
from headwater.errors import InputError

_MONGO_TYPES = {"$oid", "$date", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"}


def _untyped(fields: Fields) -> Any:
    """Unwrap a value that MongoDB's export has tagged with its type."""
    return fields.popitem()[1] if len(fields) == 1 and fields.keys() <= _MONGO_TYPES else fields


# Decimal, so that a reply saved as the number 3.10 stays "3.10".
_DECODER = json.JSONDecoder(parse_float=Decimal, strict=False, object_hook=_untyped)
_WRAPPERS = {"data", "rows", "records", "items", "results", "examples", "instances", "tasks"}
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_LONGEST_TOKEN = len("-Infinity")


def is_object(line: str) -> bool:
    return line.startswith("{") and isinstance(_parse(line), dict)


def read_json_lines(text: IO[str], name: str) -> Iterator[tuple[int, Unparsed]]:
    for number, line in enumerate(read_lines(text, name), start=1):
        if line := line.removeprefix("\ufeff").strip():
            yield number, Unparsed(line)


def parse_lines(lazy_rows: Iterable[Lazy]) -> Iterator[NumberedRow]:
    return ((line, _parse(row) if isinstance(row, Unparsed) else row) for line, row in lazy_rows)


def _parse(line: str) -> Fields | UnreadableError:
    try:
        return rows.as_row(_DECODER.decode(line))
    except RecursionError:
        return UnreadableError("too_deeply_nested")
    except (ValueError, ArithmeticError):
        return UnreadableError("invalid_json")


def read_json(text: IO[str], name: str) -> Iterator[NumberedRow]:
    """Read a list of rows, an object that wraps one, an object of rows by id, or bare objects."""
    return enumerate(map(rows.as_row, _JsonStream(text, name).values()), start=1)


class _JsonStream:
    """Walks a document's outer brackets, and leaves each row to the standard decoder.

    ijson is not used: it refuses a whole file for one NaN or invalid byte, alters unpaired
    surrogates silently, gives no line for an error, and cannot limit the size of a row.
    """

    def __init__(self, text: IO[str], name: str) -> None:
        self._text, self._name, self._buffer = text, name, ""
        self._position, self._line = 0, 1  # the offset in the buffer, and its first line

    def values(self) -> Iterator[Any]:
        while bracket := self._peek():
            yield from self._object() if bracket == "{" else self._list()

    def _list(self) -> Iterator[Any]:
        return (self._value() for _ in self._members("[", "]"))

    def _object(self) -> Iterator[Any]:
        fields, is_wrapper = {}, False
        for _ in self._members("{", "}"):
            key = str(self._value())
            self._expect(":")
            if rows.fold(key) in _WRAPPERS and self._peek() == "[":
                is_wrapper = True
                yield from self._list()
            else:
                fields[key] = self._value()
        if not is_wrapper:
            by_id = all(isinstance(v, dict) for v in fields.values()) and "chosen" not in fields
            if by_id and fields and all(v and all(map(str.isdecimal, v)) for v in fields.values()):
                remedy = 'Save it a row at a time, as pandas does with orient="records".'
                raise InputError(f"{self._name} is saved a column at a time. {remedy}")
            yield from fields.values() if by_id else [fields]

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        """Pause at each member between the brackets, for the caller to consume it."""
        self._expect(opening)
        while self._peek() != closing:
            yield
            if self._peek() != closing:
                self._expect(",")
        self._expect(closing)

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
                if end < len(self._buffer) or not self._refill():  # a number may go on
                    self._position = end
                    return value
            except (RecursionError, ArithmeticError):
                fault = "nested too deeply, or holds too large a number"
                raise self._error(self._position, fault) from None
            except ValueError as error:
                stop = getattr(error, "pos", self._position)
                cut_off = "Unterminated" in str(error) or len(self._buffer) - stop < _LONGEST_TOKEN
                if cut_off and len(self._buffer) - self._position > rows.MAX_ROW_CHARS:
                    raise rows.too_long(self._name, f"the item on line {self._line}") from None
                if not (cut_off and self._refill()):
                    raise self._error(stop) from None

    def _peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end of the file."""
        while not (match := _NOT_SPACE.search(self._buffer, self._position)):
            self._position = len(self._buffer)
            if not self._refill():
                return ""
        self._position = match.start()
        return match[0]

    def _expect(self, character: str) -> None:
        if self._peek() != character:
            raise self._error(self._position)
        self._position += 1

    def _refill(self) -> bool:
        if chunk := self._text.read(2**20):
            self._line += self._buffer.count("\n", 0, self._position)
            self._buffer, self._position = self._buffer[self._position :] + chunk, 0
        return bool(chunk)

    def _error(self, position: int, fault: str = "not valid JSON") -> InputError:
        line = self._line + self._buffer.count("\n", 0, position)
        return InputError(f"{self._name}, line {line} is {fault}. Repair it, or export it again.")
