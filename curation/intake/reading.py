"""Read one file into records. Every row gives records, or a reason why it gave none."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import cast

from headwater.curation.intake.fields import declared_fields, read_fields
from headwater.curation.intake.formats.detection import read_lazily
from headwater.curation.intake.formats.json_text import parsed
from headwater.curation.intake.layouts.base import GroupedLayout, Line
from headwater.curation.intake.layouts.detection import LAYOUTS, detect
from headwater.curation.intake.mapping import Mapper
from headwater.curation.intake.messages import as_json
from headwater.curation.intake.people import Named, PeopleFinder, UnclearPersonError
from headwater.curation.intake.rows import (
    ABSENT,
    Fields,
    Lazy,
    UnreadableError,
    first,
    fold,
    is_blank,
    look_up,
)
from headwater.errors import InputError
from headwater.people.fields import column_code
from headwater.people.ids import FORMER
from headwater.progress import log
from headwater.records.schema import CONVERSATION, Row
from headwater.settings.schema import Source

_AS_TEXT = json.JSONEncoder(ensure_ascii=False, default=str, check_circular=False)
_ENOUGH_TO_TELL = 20  # labels

# These say that the other rows were misread too, so they stop the file.
_FATAL = {
    "rating_is_off_the_scale": "has a rating outside the scale that was assumed."
    " Set the source's rating_scale, such as rating_scale = [1, 10].",
    "ranking_may_be_ranks_or_order": "has a `ranking`, which may give each reply's rank or list the"
    ' replies best first. Say which, with fields.ranks = "ranking" or fields.order = "ranking".',
    "numeric_label_is_ambiguous": "has a number for a label, and it is not clear which reply that"
    ' means. Say so in the source\'s labels, such as labels = {0 = "a", 1 = "b"}.',
}


Groups = dict[
    tuple[str, str], list[Line]
]  # rows that are read together, by layout and conversation


@dataclass
class Tally:
    """What some of a file's rows say about the whole. It holds none of their text."""

    rows: int = 0
    seen: list[str] = field(default_factory=list)  # of the declared fields
    labels: dict[str, int] = field(default_factory=dict)  # side by side
    unread_time: int | None = None  # the first line with one
    people_fields: dict[str, str] = field(default_factory=dict)  # with the role of their ids
    columns: list[int] = field(default_factory=list)  # as codes, since a name may be personal

    def add(self, other: "Tally") -> None:
        self.rows, self.seen = self.rows + other.rows, sorted({*self.seen, *other.seen})
        self.labels = dict(Counter(self.labels) + Counter(other.labels))
        self.unread_time = self.unread_time or other.unread_time
        self.people_fields = self.people_fields | other.people_fields
        self.columns = sorted({*self.columns, *other.columns})

    def judge(self, name: str, source: Source) -> None:
        if self.unread_time:
            log.warning(
                f"{name}, line {self.unread_time} has a time in an unknown form, which is left out."
                " To keep it, set the source's time_field and time_format."
            )
        # A misspelt field would leave people impossible to find, without anyone noticing.
        if self.rows and (
            missing := [own for own in declared_fields(source) if own not in self.seen]
        ):
            raise InputError(
                f"No row of {name} has the declared field {missing[0]!r}."
                " Correct its name in the source's settings."
            )
        # Beside replies 1 and 2, a 0 is a tie. But if reply 2 never wins, the labels count from 0.
        labels = Counter(self.labels)
        is_telling = labels.total() >= _ENOUGH_TO_TELL and not source.labels
        if is_telling and labels["0.5"] > labels.total() / 4 and not labels["0.0"]:
            raise InputError(
                f"{name} never prefers the second reply, and {_FATAL['numeric_label_is_ambiguous']}"
            )


def read_records(path: Path, name: str, source: Source, folder: Path) -> Iterator[Row]:
    """Each result has a `line`, and either a `problem` or a `layout` and a record's fields."""
    reader, tally, groups = Reader(name, source, folder), Tally(), Groups()
    yield from reader.read(reader.open(path), tally, groups)
    yield from reader.read_groups(groups, tally)
    tally.judge(name, source)


class Reader:
    """It keeps nothing between calls, so a file's batches can be read in any process."""

    def __init__(
        self, name: str, source: Source, folder: Path, former_fields: Collection[str] = ()
    ) -> None:
        if source.format not in ("auto", *LAYOUTS):
            raise InputError(
                f"The format set for {name} is unknown. Use one of {', '.join(LAYOUTS)}."
            )
        self.name, self.source, self._mapper = name, source, Mapper(source, folder)
        self._declared, self._people = declared_fields(source), PeopleFinder(source, former_fields)

    def open(self, path: Path) -> Iterator[Lazy]:
        return read_lazily(
            path, self.name, self._is_header, self.source.encoding, self.source.sheet
        )

    def read(self, items: Iterable[Lazy], tally: Tally, groups: Groups) -> Iterator[Row]:
        columns = set[str]()
        for line, row in parsed(items):
            try:
                if isinstance(row, UnreadableError):
                    raise row
                tally.rows += 1
                self._note_declared([row := self._mapper(row)], tally)
                columns.update(row)
                if (layout := LAYOUTS.get(self.source.format) or detect(row)) is None:
                    raise UnreadableError("unknown_layout")
                if isinstance(layout, GroupedLayout):
                    key = first(row, *layout.group_by)
                    if layout.name == "chat-log" and is_blank(key):
                        raise UnreadableError("no_conversation_id")
                    groups.setdefault((layout.name, str(key)), []).append((line, row))
                else:
                    found = layout.read(row, self.source.rating_scale)
                    yield from [self._finish(own, row, line, layout.name, tally) for own in found]
            except UnreadableError as problem:
                yield self._set_aside(line, problem, row)
        tally.columns = sorted({*tally.columns, *map(column_code, columns)})

    def read_groups(self, groups: Groups, tally: Tally) -> Iterator[Row]:
        for (name, _), lines in groups.items():
            layout, rows = cast(GroupedLayout, LAYOUTS[name]), dict(lines)
            line_of = {id(row): line for line, row in lines}
            try:
                yield from [
                    self._set_aside(line, found, rows[line])
                    if isinstance(found, UnreadableError)
                    else self._finish(found, {}, line, name, tally, line_of)
                    for line, found in layout.read(lines, self.source.rating_scale)
                ]
            except UnreadableError as problem:
                yield from (self._set_aside(line, problem, row) for line, row in lines)

    def _set_aside(self, line: int, problem: UnreadableError, row: object) -> Row:
        """Record a line that gives no row, with any people that it names."""
        if str(problem) in _FATAL:
            raise InputError(f"{self.name}, line {line} {_FATAL[str(problem)]}") from None
        named: list[Named] = []
        with suppress(UnreadableError, UnclearPersonError):
            named = self._people(row) if isinstance(row, dict) else []
        return {"line": line, "problem": str(problem), "named": named}

    def _is_header(self, names: list[str]) -> bool:
        mapped = [fold(path.partition(".")[0]) for path in self.source.fields.values()]
        if mapped:
            return len(set(names) & set(mapped)) > (
                len(set(mapped) - set(map(fold, self.source.join))) > 1
            )
        return (
            sum(map(bool, names)) > (names[:1] != ["messages"])
            and detect(dict.fromkeys(names)) is not None
        )

    def _note_declared(self, rows: list[Fields], tally: Tally) -> None:
        for name in self._declared:
            if name not in tally.seen and any(look_up(row, name) is not ABSENT for row in rows):
                tally.seen.append(name)

    def _finish(
        self,
        found: Row,
        row: Fields,
        line: int,
        layout: str,
        tally: Tally,
        line_of: Mapping[int, int] | None = None,
    ) -> Row:
        """Add a record's people, time and places. `line_of` has the grouped rows' lines."""
        rows = found.pop("rows", []) + [row] * bool(row)
        self._note_declared(rows, tally)
        try:
            people = list(map(self._people, rows))
        except UnclearPersonError as error:
            raise InputError(f"{self.name}, line {line} {error}") from None
        record = found | read_fields(found, rows, [*chain(*people)], self.source)
        for named in record["named"]:
            if named.role != FORMER:
                tally.people_fields[named.field] = named.role
        if len(record["authors"]) > 1:
            record["writers"] = _writers(record, rows, people)
        if line_of:
            record["places"] = [
                place
                for part, named in zip(rows, people, strict=True)
                for place in self._places(part, line_of[id(part)], named)
            ]
        elif self.source.join:
            record["places"] = self._places(row, line, [])
        record["tools"] = as_json(found.get("tools") or row.get("tools"))
        try:
            _AS_TEXT.encode(record).encode()
        except UnicodeEncodeError:
            raise UnreadableError("not_valid_text") from None
        if record.pop("time_unread", False):
            tally.unread_time = tally.unread_time or line
        if layout == "side-by-side":
            label = str(float(record["label"]))
            tally.labels[label] = tally.labels.get(label, 0) + 1
        return record | {"line": line, "layout": layout}

    def _places(
        self, row: Fields, line: int, people: list[Named]
    ) -> list[tuple[str | None, int, str | None]]:
        """List a row's line and those joined to it, once for each person that it names."""
        lines = [(None, line), *self._mapper.joined_lines(row)]
        ids: list[str | None] = [named.person for named in people]
        return [(file, number, person) for file, number in lines for person in ids or [None]]


def _writers(record: Row, rows: list[Fields], people: list[list[Named]]) -> list[str | None]:
    """Name the author of each turn of a record: that of the one row that has the turn's text."""
    authors: dict[str, set[str]] = defaultdict(set)
    for row, named in zip(rows, people, strict=True):
        for text in (value.strip() for value in row.values() if isinstance(value, str)):
            authors[text] |= {n.person for n in named if n.role == "author" and n.is_main}
    each = (authors[turn["content"].strip()] for side in CONVERSATION for turn in record[side])
    return [min(found) if len(found) == 1 else None for found in each]
