"""Read one file into records. Every row gives records, or a reason why it gave none."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from headwater.curation.intake.containers.detection import read_rows
from headwater.curation.intake.fields import declared_fields, read_fields
from headwater.curation.intake.layouts.base import GroupedLayout, Line
from headwater.curation.intake.layouts.detection import LAYOUTS, detect
from headwater.curation.intake.mapping import Mapper
from headwater.curation.intake.messages import as_json
from headwater.curation.intake.rows import (
    ABSENT,
    Fields,
    UnreadableError,
    first,
    fold,
    is_blank,
    look_up,
)
from headwater.errors import InputError
from headwater.progress import log
from headwater.records import Row
from headwater.settings.schema import Source

_REPORT_EVERY = 100_000  # rows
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


def read_records(path: Path, name: str, source: Source, folder: Path) -> Iterator[Row]:
    """Each result has a `line`, and either a `problem` or a `layout` and a record's fields."""
    if source.format not in ("auto", *LAYOUTS):
        raise InputError(f"The format set for {name} is unknown. Use one of {', '.join(LAYOUTS)}.")
    reader = _Reader(source, Mapper(source, folder))
    labels: Counter[float] = Counter()
    warned = False
    for result in reader.read(path, name):
        if result.get("problem") in _FATAL:
            raise InputError(f"{name}, line {result['line']} {_FATAL[result['problem']]}")
        if result.get("layout") == "side-by-side":
            labels[result["label"]] += 1
        if result.pop("time_unread", False) and not warned:
            warned = True
            log.warning(
                f"{name}, line {result['line']} has a time in an unknown form, which is left out."
                " To keep it, set the source's time_field and time_format."
            )
        yield result
    # A misspelt field would leave people impossible to find, without anyone noticing.
    if reader.rows and (
        missing := [field for field in declared_fields(source) if field not in reader.seen]
    ):
        raise InputError(
            f"No row of {name} has the declared field {missing[0]!r}."
            " Correct its name in the source's settings."
        )
    # Beside replies 1 and 2, a 0 is a tie. But if reply 2 never wins, the labels count from 0.
    if (
        labels.total() >= _ENOUGH_TO_TELL
        and labels[0.5] > labels.total() / 4
        and not labels[0.0]
        and not source.labels
    ):
        raise InputError(
            f"{name} never prefers the second reply, and {_FATAL['numeric_label_is_ambiguous']}"
        )


class _Reader:
    def __init__(self, source: Source, mapper: Mapper) -> None:
        self._source, self._mapper = source, mapper
        self._declared = declared_fields(source)
        self.rows, self.seen = 0, set[str]()

    def read(self, path: Path, name: str) -> Iterator[Row]:
        source, scale = self._source, self._source.rating_scale
        groups: dict[tuple[GroupedLayout, str], list[Line]] = defaultdict(list)
        for line, row in read_rows(path, name, self._is_header, source.encoding, source.sheet):
            try:
                if isinstance(row, UnreadableError):
                    raise row
                row = self._prepare(row, name)
                if (layout := LAYOUTS.get(source.format) or detect(row)) is None:
                    raise UnreadableError("unknown_layout")
                if isinstance(layout, GroupedLayout):
                    key = first(row, *layout.group_by)
                    if layout.name == "chat-log" and is_blank(key):
                        raise UnreadableError("no_conversation_id")
                    groups[layout, str(key)].append((line, row))
                else:
                    yield from [
                        self._finish(found, row, line, layout.name)
                        for found in layout.read(row, scale)
                    ]
            except UnreadableError as problem:
                yield {"line": line, "problem": str(problem)}
        for (layout, _), lines in groups.items():
            try:
                yield from [
                    {"line": line, "problem": str(found)}
                    if isinstance(found, UnreadableError)
                    else self._finish(found, {}, line, layout.name)
                    for line, found in layout.read(lines, scale)
                ]
            except UnreadableError as problem:
                yield from ({"line": line, "problem": str(problem)} for line, _row in lines)

    def _is_header(self, names: list[str]) -> bool:
        mapped = [fold(path.partition(".")[0]) for path in self._source.fields.values()]
        if mapped:
            return len(set(names) & set(mapped)) > (
                len(set(mapped) - set(map(fold, self._source.join))) > 1
            )
        return (
            sum(map(bool, names)) > (names[:1] != ["messages"])
            and detect(dict.fromkeys(names)) is not None
        )

    def _prepare(self, row: Fields, name: str) -> Fields:
        self.rows += 1
        if self.rows % _REPORT_EVERY == 0:
            log.info(f"Reading {name}: {self.rows:,} rows so far")
        row = self._mapper(row)
        self._note_declared([row])
        return row

    def _note_declared(self, rows: list[Fields]) -> None:
        self.seen.update(
            f
            for f in self._declared
            for row in rows
            if f not in self.seen and look_up(row, f) is not ABSENT
        )

    def _finish(self, found: Row, row: Fields, line: int, layout: str) -> Row:
        rows = found.pop("rows", []) + [row] * bool(row)
        self._note_declared(rows)
        record = found | read_fields(found, rows, self._source)
        record["tools"] = as_json(found.get("tools") or row.get("tools"))
        try:
            json.dumps(record, ensure_ascii=False, default=str).encode()
        except UnicodeEncodeError:
            raise UnreadableError("not_valid_text") from None
        return record | {"line": line, "layout": layout}
