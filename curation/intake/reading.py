"""Read one file into records. Every row gives records, or a reason why it gave none."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

from headwater.curation.intake import fields
from headwater.curation.intake.completion import RowContext
from headwater.curation.intake.formats.detection import read_lazily
from headwater.curation.intake.formats.json_text import parse_lines
from headwater.curation.intake.labels import thumb_word
from headwater.curation.intake.layouts.base import GroupedLayout, Layout, Line
from headwater.curation.intake.layouts.detection import LAYOUTS, detect
from headwater.curation.intake.mapping import Mapper
from headwater.curation.intake.paths import ABSENT, is_expression, look_up
from headwater.curation.intake.presets import presets, presets_for
from headwater.curation.intake.questions import UnclearError
from headwater.curation.intake.rows import (
    Fields,
    Lazy,
    MappedRow,
    UnreadableError,
    first,
    fold,
    is_blank,
)
from headwater.curation.intake.scales import Scale, scale_of
from headwater.curation.intake.suggestions import suggest_mapping, suggest_winner
from headwater.curation.intake.tally import Tally, formats_like, judge_labels
from headwater.curation.intake.values import parse_number
from headwater.errors import InputError
from headwater.people.fields import column_code
from headwater.people.ids import FORMER
from headwater.records.schema import Row
from headwater.settings.sources import Source

SAMPLE_ROWS = 500  # from which the scales of a file's ratings are first told

_SUGGESTIONS = {"unknown_layout": suggest_mapping, "no_label": suggest_winner}

Groups = dict[tuple[str, str], list[Line]]  # rows to read together, by layout and conversation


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
        self._contexts: dict[str | None, RowContext] = {}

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
        self.scales.update({name: scale for name, scale in scales.items() if scale})

    def judge(self, tally: Tally) -> None:
        tally.judge(self.name, self.source, self._declared)

    def read(self, batch: Iterable[Lazy], tally: Tally, groups: Groups) -> Iterator[Row]:
        """Yield a batch's records. Rows that share a conversation go into `groups` instead."""
        columns = set[str]()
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
                    yield from self._read_row(line, mapped, tally, groups)
                except UnreadableError as problem:
                    yield self._set_aside(line, problem, mapped, tally)
        tally.columns = sorted({*tally.columns, *map(column_code, columns)})

    def read_groups(self, groups: Groups, tally: Tally) -> Iterator[Row]:
        """Yield the records of the conversations that `read` has collected."""
        for (name, _), lines in groups.items():
            layout, rows = cast(GroupedLayout, LAYOUTS[name]), dict(lines)
            line_of, head = {id(row): line for line, row in lines}, lines[0][1]
            labels, results = self._context(head.preset).labels(tally.labels), list[Row]()
            try:
                for line, result in layout.read(lines, labels):
                    if isinstance(result, UnreadableError):
                        results.append(self._set_aside(line, result, rows[line], tally))
                    else:
                        results.append(self._finish(result, head, line, name, tally, line_of))
                if name == "chat-log":
                    self._note_unused(results, [row for _, row in lines], lines[0][0], tally)
            except UnreadableError as problem:
                results = [self._set_aside(line, problem, row, tally) for line, row in lines]
            yield from results

    def _read_row(self, line: int, row: MappedRow, tally: Tally, groups: Groups) -> list[Row]:
        context = self._context(row.preset)
        self._note_declared(row.original, tally, row.joined)
        if (layout := LAYOUTS.get(self.source.format) or detect(row, row.mapped)) is None:
            raise UnreadableError("unknown_layout")
        if isinstance(layout, Layout):
            made = layout.read(row, context.labels(tally.labels))
            records = [self._finish(r, row, line, layout.name, tally) for r in made]
            self._note_unused(records, [row], line, tally)
            return records
        key = first(row, *layout.group_by)
        if layout.name == "chat-log":
            if is_blank(key):
                raise UnreadableError("no_conversation_id")
            authors = (p for p in context.people(row, line) if p.role == "author" and p.is_main)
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
            context = self._context(row.preset)
            with suppress(UnreadableError, InputError):
                result["named"] = context.people(row, line)
            with suppress(UnreadableError):
                result |= fields.read_revision(row.original, context.source) | {"position": line}
                if not fields.has_consent([row.original], context.source) and "key" in result:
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
        find_unused = self._context(rows[0].preset).find_unused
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
        tally: Tally,
        line_of: Mapping[int, int] | None = None,
    ) -> Row:
        for member in record.get("rows", ()):
            self._note_declared(getattr(member, "original", member), tally)
        record = self._context(row.preset).complete(record, row, line, tally.labels, line_of)
        tally.people_fields |= {p.field: p.role for p in record["named"] if p.role != FORMER}
        tally.has_records = True
        return record | {"line": line, "layout": row.preset or layout}

    def _context(self, preset: str | None) -> RowContext:
        if preset not in self._contexts:
            mapping, former = self._mapper.mapping(preset), self._former_fields
            self._contexts[preset] = RowContext(
                self.name, self.source, mapping, former, self.scales
            )
        return self._contexts[preset]
