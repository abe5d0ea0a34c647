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
from headwater.curation.intake.formats.json_text import parse_lines
from headwater.curation.intake.layouts.base import GroupedLayout, Line
from headwater.curation.intake.layouts.detection import LAYOUTS, detect
from headwater.curation.intake.mapping import Mapper
from headwater.curation.intake.messages import as_json
from headwater.curation.intake.people import PeopleFinder, PersonRef, UnclearPersonError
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

_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str, check_circular=False)
_MIN_LABELS = 20  # with fewer, a reply that never wins may be chance

# These problems mean that the other rows were misread too, so they stop the file.
_FATAL = {
    "rating_is_off_the_scale": "has a rating outside the scale that was assumed."
    " Set the source's rating_scale, such as rating_scale = [1, 10].",
    "ranking_may_be_ranks_or_order": "has a `ranking`, which may give each reply's rank or list the"
    ' replies best first. Say which, with fields.ranks = "ranking" or fields.order = "ranking".',
    "numeric_label_is_ambiguous": "has a number for a label, and it is not clear which reply that"
    ' means. Say so in the source\'s labels, such as labels = {0 = "a", 1 = "b"}.',
}

Groups = dict[tuple[str, str], list[Line]]  # rows to read together, by layout and conversation
Location = tuple[str | None, int, str | None]  # a joined file or None, a line, and a person


@dataclass
class Tally:
    """Statistics of a batch of rows, for checks on the whole file. They hold none of its text."""

    rows: int = 0
    seen: list[str] = field(default_factory=list)  # the declared fields that some row has
    labels: dict[str, int] = field(default_factory=dict)  # counts, in the side-by-side layout
    unread_time: int | None = None  # the first line whose time could not be parsed
    people_fields: dict[str, str] = field(default_factory=dict)  # with the role of their ids
    columns: list[int] = field(default_factory=list)  # as codes, since a name may be personal

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.seen = sorted({*self.seen, *other.seen})
        self.labels = dict(Counter(self.labels) + Counter(other.labels))
        self.unread_time = self.unread_time or other.unread_time
        self.people_fields = self.people_fields | other.people_fields
        self.columns = sorted({*self.columns, *other.columns})

    def judge(self, name: str, source: Source) -> None:
        """Warn of unparsed times, and refuse a file that seems to be misread as a whole."""
        if self.unread_time:
            log.warning(
                f"{name}, line {self.unread_time} has a time in an unknown form, which is left out."
                " To keep it, set the source's time_field and time_format."
            )
        # A misspelt field would leave people impossible to find, without anyone noticing.
        missing = [path for path in declared_fields(source) if path not in self.seen]
        if self.rows and missing:
            remedy = "Correct its name in the source's settings."
            raise InputError(f"No row of {name} has the declared field {missing[0]!r}. {remedy}")
        # Beside replies 1 and 2, a 0 is a tie. But if reply 2 never wins, the labels count from 0.
        labels = Counter(self.labels)
        is_lopsided = labels["0.5"] > labels.total() / 4 and not labels["0.0"]
        if is_lopsided and labels.total() >= _MIN_LABELS and not source.labels:
            fault = _FATAL["numeric_label_is_ambiguous"]
            raise InputError(f"{name} never prefers the second reply, and {fault}")


def read_records(path: Path, name: str, source: Source, folder: Path) -> Iterator[Row]:
    """Yield results that have a `line`, and a `problem` or else a `layout` and a record."""
    reader, tally, groups = Reader(name, source, folder), Tally(), Groups()
    yield from reader.read(reader.open(path), tally, groups)
    yield from reader.read_groups(groups, tally)
    tally.judge(name, source)


class Reader:
    """Turns a file's rows into records. It is stateless, so any process can read a batch."""

    def __init__(
        self, name: str, source: Source, folder: Path, former_fields: Collection[str] = ()
    ) -> None:
        if source.format not in ("auto", *LAYOUTS):
            choices = ", ".join(LAYOUTS)
            raise InputError(f"The format set for {name} is unknown. Use one of {choices}.")
        self.name, self.source, self._mapper = name, source, Mapper(source, folder)
        self._declared, self._people = declared_fields(source), PeopleFinder(source, former_fields)

    def open(self, path: Path) -> Iterator[Lazy]:
        source = self.source
        return read_lazily(path, self.name, self._is_header, source.encoding, source.sheet)

    def read(self, batch: Iterable[Lazy], tally: Tally, groups: Groups) -> Iterator[Row]:
        """Yield a batch's records. Rows that share a conversation go into `groups` instead."""
        columns = set[str]()
        for line, row in parse_lines(batch):
            try:
                if isinstance(row, UnreadableError):
                    raise row
                tally.rows += 1
                row = self._mapper(row)
                self._note_declared([row], tally)
                columns.update(row)
                if (layout := LAYOUTS.get(self.source.format) or detect(row)) is None:
                    raise UnreadableError("unknown_layout")
                if isinstance(layout, GroupedLayout):
                    key = first(row, *layout.group_by)
                    if layout.name == "chat-log" and is_blank(key):
                        raise UnreadableError("no_conversation_id")
                    groups.setdefault((layout.name, str(key)), []).append((line, row))
                else:
                    records = layout.read(row, self.source.rating_scale)
                    yield from [self._finish(r, row, line, layout.name, tally) for r in records]
            except UnreadableError as problem:
                yield self._set_aside(line, problem, row)
        tally.columns = sorted({*tally.columns, *map(column_code, columns)})

    def read_groups(self, groups: Groups, tally: Tally) -> Iterator[Row]:
        """Yield the records of the conversations that `read` has collected."""
        for (name, _), lines in groups.items():
            layout, rows = cast(GroupedLayout, LAYOUTS[name]), dict(lines)
            line_of = {id(row): line for line, row in lines}
            try:
                yield from [
                    self._set_aside(line, result, rows[line])
                    if isinstance(result, UnreadableError)
                    else self._finish(result, {}, line, name, tally, line_of)
                    for line, result in layout.read(lines, self.source.rating_scale)
                ]
            except UnreadableError as problem:
                yield from (self._set_aside(line, problem, row) for line, row in lines)

    def _set_aside(self, line: int, problem: UnreadableError, row: object) -> Row:
        """Describe a line that gives no record, with any people that it names."""
        if str(problem) in _FATAL:
            raise InputError(f"{self.name}, line {line} {_FATAL[str(problem)]}") from None
        people: list[PersonRef] = []
        with suppress(UnreadableError, UnclearPersonError):
            people = self._people(row) if isinstance(row, dict) else []
        return {"line": line, "problem": str(problem), "named": people}

    def _is_header(self, names: list[str]) -> bool:
        """Whether a table's row names the source's mapped fields, or else a layout's."""
        if mapped := {fold(path.partition(".")[0]) for path in self.source.fields.values()}:
            needed = 2 if len(mapped - set(map(fold, self.source.join))) > 1 else 1
            return len(mapped.intersection(names)) >= needed
        needed = 1 if names[:1] == ["messages"] else 2  # any other lone cell is a title
        return sum(map(bool, names)) >= needed and detect(dict.fromkeys(names)) is not None

    def _note_declared(self, rows: list[Fields], tally: Tally) -> None:
        for name in self._declared:
            if name not in tally.seen and any(look_up(row, name) is not ABSENT for row in rows):
                tally.seen.append(name)

    def _finish(
        self,
        record: Row,
        row: Fields,
        line: int,
        layout: str,
        tally: Tally,
        line_of: Mapping[int, int] | None = None,
    ) -> Row:
        """Add a record's people, time and source lines. `line_of` has the grouped rows' lines."""
        rows = record.pop("rows", []) + ([row] if row else [])
        self._note_declared(rows, tally)
        try:
            people = list(map(self._people, rows))
        except UnclearPersonError as error:
            raise InputError(f"{self.name}, line {line} {error}") from None
        record = record | read_fields(record, rows, [*chain(*people)], self.source)
        tally.people_fields |= {p.field: p.role for p in record["named"] if p.role != FORMER}
        if len(record["authors"]) > 1:
            record["writers"] = _writers(record, rows, people)
        if line_of:
            record["places"] = []
            for member, refs in zip(rows, people, strict=True):
                record["places"] += self._locations(member, line_of[id(member)], refs)
        elif self.source.join:
            record["places"] = self._locations(row, line, [])
        record["tools"] = as_json(record.get("tools") or row.get("tools"))
        try:
            _ENCODER.encode(record).encode()
        except UnicodeEncodeError:
            raise UnreadableError("not_valid_text") from None
        if record.pop("time_unread", False):
            tally.unread_time = tally.unread_time or line
        if layout == "side-by-side":
            label = str(float(record["label"]))
            tally.labels[label] = tally.labels.get(label, 0) + 1
        return record | {"line": line, "layout": layout}

    def _locations(self, row: Fields, line: int, people: list[PersonRef]) -> list[Location]:
        """List a row's line and those joined to it, once for each person that it names."""
        lines = [(None, line), *self._mapper.joined_lines(row)]
        ids: list[str | None] = [ref.person for ref in people]
        return [(file, number, person) for file, number in lines for person in ids or [None]]


def _writers(record: Row, rows: list[Fields], people: list[list[PersonRef]]) -> list[str | None]:
    """Name the author of each turn of a record: that of the one row that has the turn's text."""
    authors: dict[str, set[str]] = defaultdict(set)
    for row, refs in zip(rows, people, strict=True):
        for text in (value.strip() for value in row.values() if isinstance(value, str)):
            authors[text] |= {ref.person for ref in refs if ref.role == "author" and ref.is_main}
    by_turn = (authors[turn["content"].strip()] for side in CONVERSATION for turn in record[side])
    return [min(candidates) if len(candidates) == 1 else None for candidates in by_turn]
