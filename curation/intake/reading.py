"""Read one file into records. Every row gives records, or a reason why it gave none."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

from headwater.curation.intake import fields
from headwater.curation.intake.conversations.envelopes import role_of
from headwater.curation.intake.conversations.parts import as_json
from headwater.curation.intake.formats.detection import read_lazily
from headwater.curation.intake.formats.json_text import parse_lines
from headwater.curation.intake.labels import Labels, thumb_word
from headwater.curation.intake.layouts.base import GroupedLayout, Layout, Line
from headwater.curation.intake.layouts.detection import LAYOUTS, detect
from headwater.curation.intake.mapping import Mapper
from headwater.curation.intake.paths import ABSENT, is_expression, look_up
from headwater.curation.intake.people import PeopleFinder, PersonRef, UnclearPersonError
from headwater.curation.intake.presets import presets, presets_for
from headwater.curation.intake.questions import UnclearError
from headwater.curation.intake.rows import (
    Fields,
    Lazy,
    MappedRow,
    UnreadableError,
    first,
    fold,
    identifiers,
    is_blank,
)
from headwater.curation.intake.scales import Scale, scale_of
from headwater.curation.intake.suggestions import suggest_mapping, suggest_winner
from headwater.curation.intake.tally import Tally, formats_like, judge_labels
from headwater.curation.intake.unused import UnusedFields
from headwater.curation.intake.values import parse_number
from headwater.curation.intake.vocabulary import FEEDBACK
from headwater.errors import InputError
from headwater.people.fields import column_code
from headwater.people.ids import FORMER
from headwater.records.schema import CONVERSATION, Row
from headwater.settings.sources import Source

SAMPLE_ROWS = 500  # from which the scales of a file's ratings are first told

_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str, check_circular=False)
_SUGGESTIONS = {"unknown_layout": suggest_mapping, "no_label": suggest_winner}

Groups = dict[tuple[str, str], list[Line]]  # rows to read together, by layout and conversation
Location = tuple[str | None, int, str | None]  # a joined file or None, a line, and a person


def read_records(
    path: Path, name: str, source: Source, folder: Path, limit: int | None = None
) -> Iterator[Row]:
    """Yield results that have a `line`, and a `problem` or else a `layout` and a record."""
    reader, tally, groups = Reader(name, source, folder), Tally(), Groups()
    reader.sample(path)
    yield from reader.read(islice(reader.open(path), limit), tally, groups)
    yield from reader.read_groups(groups, tally)
    reader.judge(tally)
    judge_labels(name, source, [(tally.labels, reader.scales)])


class Reader:
    """Turns a file's rows into records. Once it has sampled them, any process can read a batch."""

    def __init__(
        self, name: str, source: Source, folder: Path, former_fields: Collection[str] = ()
    ) -> None:
        if source.format not in ("auto", *LAYOUTS, *presets()):
            choices = ", ".join([*LAYOUTS, *presets()])
            raise InputError(f"The format set for {name} is unknown. Use one of {choices}.")
        self.name, self.source, self._mapper = name, source, Mapper(source, folder)
        self.scales: dict[str, Scale] = {}  # by field
        self._declared, self._former_fields = fields.declared_fields(source), former_fields
        self._helpers: dict[str | None, tuple[PeopleFinder, UnusedFields]] = {}

    def open(self, path: Path) -> Iterator[Lazy]:
        source = self.source
        return read_lazily(path, self.name, self._is_header, source.encoding, source.sheet)

    def sample(self, path: Path) -> None:
        """Tell the ratings' scales from the first rows, and refuse at once what is ambiguous."""
        tally, groups = Tally(), Groups()
        first_rows = self.read(islice(self.open(path), SAMPLE_ROWS), tally, groups)
        for _ in chain(first_rows, self.read_groups(groups, tally)):
            pass
        tally.require_clear(self.name)
        scales = {name: scale_of(name, values) for name, values in tally.labels.values.items()}
        self.scales = {name: scale for name, scale in scales.items() if scale}

    def judge(self, tally: Tally) -> None:
        tally.judge(self.name, self.source, self._declared)

    def read(self, batch: Iterable[Lazy], tally: Tally, groups: Groups) -> Iterator[Row]:
        """Yield a batch's records. Rows that share a conversation go into `groups` instead."""
        columns, labels = set[str](), self._labels(tally)
        for line, row in parse_lines(batch):
            try:
                if isinstance(row, UnreadableError):
                    raise row
                tally.rows += 1
                columns.update(row)
                self._note_declared(row, tally)
                mapped_rows = self._mapper(row)
            except UnreadableError as problem:
                yield self._set_aside(line, problem, row, tally)
                continue
            for mapped in mapped_rows:
                columns.update(mapped.original)
                try:
                    yield from self._read_row(line, mapped, labels[mapped.preset], tally, groups)
                except UnreadableError as problem:
                    yield self._set_aside(line, problem, mapped, tally)
        tally.columns = sorted({*tally.columns, *map(column_code, columns)})

    def read_groups(self, groups: Groups, tally: Tally) -> Iterator[Row]:
        """Yield the records of the conversations that `read` has collected."""
        all_labels = self._labels(tally)
        for (name, _), lines in groups.items():
            layout, rows = cast(GroupedLayout, LAYOUTS[name]), dict(lines)
            line_of, head = {id(row): line for line, row in lines}, lines[0][1]
            labels, results = all_labels[head.preset], list[Row]()
            try:
                for line, result in layout.read(lines, labels):
                    if isinstance(result, UnreadableError):
                        results.append(self._set_aside(line, result, rows[line], tally))
                    else:
                        results.append(
                            self._finish(result, head, line, name, labels, tally, line_of)
                        )
                if name == "chat-log":
                    self._note_unused(results, [row for _, row in lines], lines[0][0], tally)
            except UnreadableError as problem:
                results = [self._set_aside(line, problem, row, tally) for line, row in lines]
            yield from results

    def _read_row(
        self, line: int, row: MappedRow, labels: Labels, tally: Tally, groups: Groups
    ) -> list[Row]:
        self._note_declared(row.original, tally, row.joined)
        if (layout := LAYOUTS.get(self.source.format) or detect(row, row.mapped)) is None:
            raise UnreadableError("unknown_layout")
        if isinstance(layout, Layout):
            made = layout.read(row, labels)
            records = [self._finish(r, row, line, layout.name, labels, tally) for r in made]
            self._note_unused(records, [row], line, tally)
            return records
        key = first(row, *layout.group_by)
        if layout.name == "chat-log":
            if is_blank(key):
                raise UnreadableError("no_conversation_id")
            authors = (p for p in self._people(row, line) if p.role == "author" and p.is_main)
            row.author = next((ref.person for ref in authors), None)
            row.time = fields.time_of(row.original, self.source)
        groups.setdefault((layout.name, str(key)), []).append((line, row))
        return []

    def _set_aside(self, line: int, problem: UnreadableError, row: object, tally: Tally) -> Row:
        """Describe a line that gives no record, with any people, key and withdrawal that it has."""
        if isinstance(problem, UnclearError) and not tally.unclear:
            tally.unclear = line, problem.fault, list(map(dict, problem.options))
        suggest = _SUGGESTIONS.get(str(problem))
        if suggest and isinstance(row, MappedRow) and not (row.preset or self.source.fields):
            tally.suggestion = tally.suggestion or suggest(row)
        result: Row = {"line": line, "problem": str(problem), "named": []}
        if isinstance(row, dict):
            row = row if isinstance(row, MappedRow) else MappedRow.of(row, row)
            source = self._mapper.mapping(row.preset).source
            with suppress(UnreadableError, InputError):
                result["named"] = self._people(row, line)
            with suppress(UnreadableError):
                result |= fields.read_revision(row.original, source) | {"position": line}
                if not fields.has_consent(row.original, source) and "key" in result:
                    result["problem"] = "no_consent"
        return result

    def _is_header(self, names: list[str]) -> bool:
        """Whether a table's row names the source's mapped fields, or else a layout's."""
        paths = [path for path in self.source.fields.values() if not is_expression(path)]
        if mapped := {fold(name) for path in paths for name in (path, path.partition(".")[0])}:
            roots = {fold(path.partition(".")[0]) for path in paths}
            needed = 2 if len(roots - set(map(fold, self.source.join))) > 1 else 1
            return len(mapped.intersection(names)) >= needed
        needed = 1 if names[:1] == ["messages"] else 2  # any other lone cell is a title
        is_known = detect(dict.fromkeys(names)) or presets_for(tuple(names))
        return sum(map(bool, names)) >= needed and bool(is_known)

    def _note_declared(self, row: Fields, tally: Tally, joined: Iterable[Any] = ()) -> None:
        if len(tally.seen) == len(self._declared):
            return
        files = [file for file, _ in joined]
        joins = [join.path for join in self.source.join.values()]
        for path in self._declared:
            if path in tally.seen:
                continue
            if path in files if path in joins else look_up(row, path) is not ABSENT:
                tally.seen.append(path)

    def _note_unused(
        self, results: list[Row], rows: list[MappedRow], line: int, tally: Tally
    ) -> None:
        if not (records := [result for result in results if "kind" in result]):
            return
        _, find_unused = self._helpers_of(rows[0].preset)
        for kind, path, value in find_unused(records, [row.original for row in rows]):
            tally.unused.setdefault(path, (kind, line, formats_like(str(value))))
            if kind == "rating" and thumb_word(value) is None:
                with suppress(UnreadableError):
                    tally.unused_ratings.note(path, [parse_number(value) or 0.0])

    def _finish(
        self,
        record: Row,
        row: MappedRow,
        line: int,
        layout: str,
        labels: Labels,
        tally: Tally,
        line_of: Mapping[int, int] | None = None,
    ) -> Row:
        """Add a record's people, time and source lines. `line_of` has the grouped rows' lines."""
        mapping = self._mapper.mapping(row.preset)
        members = record.pop("rows", []) + ([] if line_of else [row])
        members = [m if isinstance(m, MappedRow) else MappedRow.of(m, m) for m in members]
        originals, source = [member.original for member in members], mapping.source
        for original in originals:
            self._note_declared(original, tally)
        people = [self._people(member, line) for member in members]
        if not (any(people) or self.source.subject_field):  # then each message may name them
            asked = (t for t in record.get("turns", ()) if len(t) > 2 and role_of(t) == "user")
            people[0] = [ref for t in asked for ref in self._people(MappedRow.of(t, t), line)]
        if record["kind"] != "pair":
            record.setdefault("model_a", first(members[0], "model", "model_name"))
        turns = [*record.get("turns", ()), *(members if line_of else ())]
        votes = (vote for t in turns for n in FEEDBACK if n in t for vote in labels.votes(t, n))
        record["voters"] = [*identifiers(record.get("voters")), *(vote.voter for vote in votes)]
        record |= fields.read_fields(
            record, originals, [*chain(*people)], source, mapping.time_hint
        )
        record.pop("turns", None)
        # Of a conversation's rows, the first gives the key and the file decides which is later.
        record |= fields.read_revision(originals[0] if line_of else row.original, source)
        record |= {"position": 0, "revised": None} if line_of else {"position": line}
        tally.people_fields |= {p.field: p.role for p in record["named"] if p.role != FORMER}
        if len(record["authors"]) > 1:
            record["writers"] = _writers(record, members, people)
        if line_of:
            located = zip(members, people, strict=True)
            record["places"] = [p for m, refs in located for p in _places(m, line_of[id(m)], refs)]
        elif self.source.join:
            record["places"] = _places(row, line, [])
        record["tools"] = as_json(record.get("tools") or (None if line_of else row.get("tools")))
        try:
            _ENCODER.encode(record).encode()
        except UnicodeEncodeError:
            raise UnreadableError("not_valid_text") from None
        if not all(fields.has_consent(original, source) for original in originals):
            record["problem"] = "no_consent"
        tally.has_records = True
        return record | {"line": line, "layout": row.preset or layout}

    def _people(self, row: MappedRow, line: int) -> list[PersonRef]:
        try:
            return self._helpers_of(row.preset)[0](row.original)
        except UnclearPersonError as error:
            raise InputError(f"{self.name}, line {line} {error}") from None

    def _helpers_of(self, preset: str | None) -> tuple[PeopleFinder, UnusedFields]:
        if preset not in self._helpers:
            mapping = self._mapper.mapping(preset)
            finder = PeopleFinder(self.source, self._former_fields, *mapping.people_hints)
            self._helpers[preset] = finder, UnusedFields(mapping.source)
        return self._helpers[preset]

    def _labels(self, tally: Tally) -> "_LabelsByPreset":
        return _LabelsByPreset(self._mapper, self.scales, tally)


class _LabelsByPreset(dict[str | None, Labels]):
    def __init__(self, mapper: Mapper, scales: Mapping[str, Scale], tally: Tally) -> None:
        self._mapper, self._scales, self._tally = mapper, scales, tally

    def __missing__(self, preset: str | None) -> Labels:
        source = self._mapper.mapping(preset).source
        return self.setdefault(preset, Labels(source, self._scales, self._tally.labels))


def _places(row: MappedRow, line: int, people: list[PersonRef]) -> list[Location]:
    """List a row's line and those joined to it, once for each person that it names."""
    ids: list[str | None] = [ref.person for ref in people]
    lines = [(None, line), *row.joined]
    return [(file, number, person) for file, number in lines for person in ids or [None]]


def _writers(record: Row, rows: list[MappedRow], people: list[list[PersonRef]]) -> list[str | None]:
    """Name the author of each turn of a record: that of the one row that has the turn's text."""
    authors: dict[str, set[str]] = defaultdict(set)
    for row, refs in zip(rows, people, strict=True):
        for text in (value.strip() for value in row.values() if isinstance(value, str)):
            authors[text] |= {ref.person for ref in refs if ref.role == "author" and ref.is_main}
    by_turn = (authors[turn["content"].strip()] for side in CONVERSATION for turn in record[side])
    return [min(candidates) if len(candidates) == 1 else None for candidates in by_turn]
