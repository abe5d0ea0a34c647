"""Read one file into a snapshot: its records, and the lines that were set aside."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import polars as pl

from headwater.curation.intake.containers import UnreadableError, read_objects
from headwater.curation.intake.fields import ABSENT, look_up, read_fields
from headwater.curation.intake.layouts import LAYOUTS, read_record
from headwater.errors import InputError
from headwater.hashing import Key, canonical
from headwater.progress import log
from headwater.records import SCHEMA, Row, to_frame
from headwater.settings.schema import Source

# A line with a `problem` has nothing else. `id` is provisional until identical rows are numbered.
SNAPSHOT = pl.Schema({**SCHEMA, "line": pl.Int64(), "layout": pl.String(), "problem": pl.String()})

_CHUNK = 10_000
_REPORT_EVERY = 100_000  # lines


def read_snapshot(path: Path, name: str, source: Source, key: Key) -> pl.DataFrame:
    if source.format not in ("auto", *LAYOUTS):
        raise InputError(f"The format set for {name} is unknown. Use one of {', '.join(LAYOUTS)}.")
    lines = _lines(path, name, source, key)
    chunks = [to_frame(chunk, SNAPSHOT) for chunk in iter(lambda: list(islice(lines, _CHUNK)), [])]
    return pl.concat([to_frame([], SNAPSHOT), *chunks])


def _lines(path: Path, name: str, source: Source, key: Key) -> Iterator[Row]:
    declared = [*source.subject_field, *source.annotator_field]
    declared += filter(None, [source.time_field, source.segment_field])
    seen: Counter[str] = Counter()
    readable = 0
    for line, row in read_objects(path, name):
        if line % _REPORT_EVERY == 0:
            log.info(f"Reading {name}: {line:,} lines so far")
        try:
            if isinstance(row, UnreadableError):
                raise row
            seen.update(field for field in declared if look_up(row, field) is not ABSENT)
            yield _record(row, source, key) | {"line": line}
            readable += 1
        except UnreadableError as problem:
            yield {"line": line, "problem": str(problem)}
    # A misspelt field would leave people impossible to find, without anyone noticing.
    if readable and (missing := [field for field in declared if not seen[field]]):
        raise InputError(
            f"No row of {name} has the declared field {missing[0]!r}."
            " Correct its name in the source's settings."
        )


def _record(row: Row, source: Source, key: Key) -> Row:
    layout, content = read_record(row, source.format)
    fields = read_fields(row, source, key)
    try:
        json.dumps([content, fields["segment"]], ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise UnreadableError("not_utf8") from None
    said = content | {"people": fields["people"]}
    return (
        content
        | fields
        | {
            "layout": layout,
            "id": key.hash("row", said),
            "copy_key": key.hash("copy", _either_way(said)),
        }
    )


def _either_way(said: Row) -> Row:
    """The same value for "a beats b" and for "b loses to a"."""
    if said["kind"] == "pair" and canonical(said["a"]) > canonical(said["b"]):
        return said | {"a": said["b"], "b": said["a"], "label": 1 - said["label"]}
    return said
