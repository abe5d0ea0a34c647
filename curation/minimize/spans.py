"""Spans of text: merging them, subtracting them, and finding known phrases."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, Lao, kana, Han, Hangul
_TOKEN = re.compile(rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f])++|\S")

# A word or a number, also where one is joined to the other.
PIECE = re.compile(rf"(?:[^\W\d_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963])++|\d++|[{_UNSPACED}]")


class NoAnswer(str):
    """A text that no user wrote, and that so answers no question of the text before it."""


class Span(NamedTuple):
    start: int  # in code points
    end: int
    type: str


Findings = list[list[Span]]  # for each text of a record


def join(spans: Iterable[Span], precedence: Sequence[str]) -> list[Span]:
    """Sort the spans and merge those that overlap. `precedence` decides the merged type."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.start < joined[-1].end:
            last = joined.pop()
            name = min(last.type, span.type, key=precedence.index)
            span = Span(last.start, max(last.end, span.end), name)
        joined.append(span)
    return joined


def outside(spans: Iterable[Span], holes: Sequence[Span], text: str) -> Iterator[Span]:
    """Yield the parts of spans that lie outside the holes, which are sorted and disjoint."""
    for span in spans:
        index = bisect_right(holes, span.start, key=lambda hole: hole.end)
        if index == len(holes) or holes[index].start >= span.end:
            yield span
            continue
        start = span.start
        while start < span.end:
            hole = holes[index] if index < len(holes) else Span(span.end, span.end, "")
            if rest := re.search(
                r"(?s)[^\W_](?:.*[^\W_])?", text[start : min(hole.start, span.end)]
            ):
                yield Span(start + rest.start(), start + rest.end(), span.type)
            start, index = hole.end, index + 1


def words_of(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text.casefold()) if token[0].isalnum()]


def pieces_of(text: str) -> list[str]:
    return [piece.casefold() for piece in PIECE.findall(text)]


class Phrases:
    """Finds any of many phrases in one pass, at word boundaries, whatever the case or spacing."""

    def __init__(self, types: Mapping[str, str]) -> None:
        self._types = {tuple(_TOKEN.findall(p.casefold())): name for p, name in types.items()}
        self._types.pop((), None)
        self._lengths = defaultdict(set)
        for phrase in self._types:
            self._lengths[phrase[0]].add(len(phrase))

    def find(self, text: str) -> Iterator[Span]:
        """Yield disjoint matches in order, taking the longest phrase at each position."""
        if not self._types or self._lengths.keys().isdisjoint(_TOKEN.findall(text.casefold())):
            return
        matches = list(_TOKEN.finditer(text))
        tokens, end = tuple(match[0].casefold() for match in matches), 0
        for index, token in enumerate(tokens):
            if index >= end and token in self._lengths:
                for length in sorted(self._lengths[token], reverse=True):
                    phrase = tokens[index : index + length]
                    if name := self._types.get(phrase):
                        end = index + len(phrase)
                        yield Span(matches[index].start(), matches[end - 1].end(), name)
                        break
