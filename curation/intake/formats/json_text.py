"""JSON Lines, and JSON documents streamed one item at a time."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import IO, Any

from headwater.curation.intake.rows import (
    MAX_ROW_CHARS,
    Item,
    Lazy,
    Unparsed,
    UnreadableError,
    as_row,
    fold,
)
from headwater.errors import InputError

# Decimal, so that a reply saved as the number 3.10 stays "3.10".
_DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)
_WRAPPERS = {"data", "rows", "records", "items", "results", "examples", "instances", "tasks"}
_SPACE = re.compile(r"[\s\ufeff]*")


def too_long(name: str, place: str) -> InputError:
    return InputError(
        f"{name}, {place} is longer than the limit of {MAX_ROW_CHARS >> 20} MiB. Remove it."
    )


def read_lines(text: IO[str], name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARS + 1), ""), start=1):
        if len(line) > MAX_ROW_CHARS:
            raise too_long(name, f"line {number}")
        yield line


def is_object(line: str) -> bool:
    return line.startswith("{") and isinstance(_parse(line), dict)


def read_json_lines(text: IO[str], name: str) -> Iterator[tuple[int, Unparsed]]:
    for number, line in enumerate(read_lines(text, name), start=1):
        if line := line.removeprefix("\ufeff").strip():
            yield number, Unparsed(line)


def parsed(items: Iterable[Lazy]) -> Iterator[Item]:
    return ((line, _parse(row) if isinstance(row, Unparsed) else row) for line, row in items)


def _parse(line: str) -> dict[str, Any] | UnreadableError:
    try:
        return as_row(_DECODER.decode(line))
    except RecursionError:
        return UnreadableError("too_deeply_nested")
    except (ValueError, ArithmeticError):
        return UnreadableError("invalid_json")


def read_json(text: IO[str], name: str) -> Iterator[Item]:
    """A list of rows, an object that wraps one, an object of rows by id, or objects end to end."""
    return enumerate(map(as_row, _Document(text, name).values()), start=1)


class _Document:
    def __init__(self, text: IO[str], name: str) -> None:
        self._text, self._name = text, name
        self._buffer, self._at, self._line = "", 0, 1

    def values(self) -> Iterator[Any]:
        while opening := self._peek():
            yield from self._object() if opening == "{" else self._list()

    def _list(self) -> Iterator[Any]:
        for _ in self._members("[", "]"):
            yield self._value()

    def _object(self) -> Iterator[Any]:
        fields, wrapped = {}, False
        for _ in self._members("{", "}"):
            key = str(self._value())
            self._expect(":")
            if fold(key) in _WRAPPERS and self._peek() == "[":
                wrapped = True
                yield from self._list()
            else:
                fields[key] = self._value()
        if not wrapped:
            by_id = all(isinstance(v, dict) for v in fields.values()) and "chosen" not in fields
            yield from fields.values() if by_id else [fields]

    def _members(self, opening: str, closing: str) -> Iterator[None]:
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
                value, end = _DECODER.raw_decode(self._buffer, self._at)
                if end < len(self._buffer) or not self._read():  # a number may go on
                    self._at = end
                    return value
            except (RecursionError, ArithmeticError):
                raise self._invalid(
                    self._at, "nested too deeply, or holds too large a number"
                ) from None
            except ValueError as error:
                position = getattr(error, "pos", self._at) - self._at
                cut_off = (
                    "Unterminated" in str(error) or self._at + position > len(self._buffer) - 9
                )
                if cut_off and len(self._buffer) - self._at > MAX_ROW_CHARS:
                    raise too_long(self._name, f"the item on line {self._line}") from None
                if not (cut_off and self._read()):
                    raise self._invalid(self._at + position) from None

    def _peek(self) -> str:
        while True:
            self._at = _SPACE.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read():
                return self._buffer[self._at : self._at + 1]

    def _expect(self, character: str) -> None:
        if self._peek() != character:
            raise self._invalid(self._at)
        self._at += 1

    def _read(self) -> bool:
        if more := self._text.read(2**20):
            self._line += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _invalid(self, position: int, fault: str = "not valid JSON") -> InputError:
        line = self._line + self._buffer.count("\n", 0, position)
        return InputError(
            f"{self._name}, line {line} is {fault}. Repair it, or export the file again."
        )
