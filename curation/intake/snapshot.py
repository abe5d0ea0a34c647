"""A snapshot: one file's records, with pseudonyms for its people, and the lines set aside."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import polars as pl

from headwater.curation.intake.reading import read_records
from headwater.hashing import Key, canonical
from headwater.records import SCHEMA, Row, to_frame
from headwater.settings.schema import Source
from headwater.shards import bucket

# A line with a `problem` has nothing else. `id` is provisional until identical rows are numbered.
SNAPSHOT = pl.Schema({**SCHEMA, "line": pl.Int64(), "layout": pl.String(), "problem": pl.String()})

_CHUNK = 2000
_SAID = ("kind", "prompt", "a", "b", "label", "tools", "people")


def read_snapshot(
    path: Path, name: str, source: Source, key: Key, folder: Path = Path()
) -> pl.DataFrame:
    """`folder` is where the source's joined files are found. It is all held in memory."""
    return as_lines(read_records(path, name, source, folder), source, key)


def as_lines(records: Iterable[Row], source: Source, key: Key) -> pl.DataFrame:
    lines = (_identified(record, source, key) for record in records)
    chunks = [to_frame(chunk, SNAPSHOT) for chunk in iter(lambda: list(islice(lines, _CHUNK)), [])]
    return pl.concat([to_frame([], SNAPSHOT), *chunks])


def _identified(record: Row, source: Source, key: Key) -> Row:
    if "problem" in record:
        return record
    roles = {"annotator": record.pop("annotators"), "author": record.pop("authors")}
    record["people"] = [
        {"role": role, "pseudonym": pseudonym}
        for role, people in roles.items()
        for pseudonym in sorted(key.pseudonym(person, source.namespace) for person in people)
    ]
    record["owner"] = record["owner"] and bucket([source.namespace, record["owner"]])
    said = {name: record[name] for name in _SAID}
    return record | {"id": key.hash("row", said), "copy_key": key.hash("copy", _either_way(said))}


def _either_way(said: Row) -> Row:
    """The same value for "a beats b" and for "b loses to a"."""
    if said["kind"] == "pair" and canonical(said["a"]) > canonical(said["b"]):
        return said | {"a": said["b"], "b": said["a"], "label": 1 - said["label"]}
    return said
