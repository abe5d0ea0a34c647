"""A snapshot: one file's records, with pseudonyms for its people, and the lines set aside."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import polars as pl

from headwater.curation.intake.reading import read_records
from headwater.hashing import Key, canonical
from headwater.people.content import with_content
from headwater.people.ids import canonical_id, identity
from headwater.records.schema import MARKS, SCHEMA, Row, to_frame
from headwater.records.shards import bucket
from headwater.settings.schema import Source

# A line with a `problem` has no text. `id` is provisional until identical rows are numbered.
SNAPSHOT = pl.Schema(
    {**SCHEMA, "line": pl.Int64(), "layout": pl.String(), "problem": pl.String(), **MARKS}
    | {"writers": pl.List(pl.String)}  # of each turn, where several people wrote the record
)

_CHUNK = 2000
_SAID = ("kind", "prompt", "a", "b", "label", "tools")


def read_snapshot(
    path: Path, name: str, source: Source, key: Key, folder: Path = Path()
) -> pl.DataFrame:
    """`folder` is where the source's joined files are found. It is all held in memory."""
    return as_lines(read_records(path, name, source, folder), source, key)


def as_lines(records: Iterable[Row], source: Source, key: Key) -> pl.DataFrame:
    lines = (_identified(record, source, key) for record in records)
    chunks = [to_frame(chunk, SNAPSHOT) for chunk in iter(lambda: list(islice(lines, _CHUNK)), [])]
    return with_content(pl.concat([to_frame([], SNAPSHOT), *chunks]), key)


def copy_key(record: Row, people: list[Row], key: Key) -> str:
    """Return the key that a record shares with its exact copies, if it has these people."""
    said = {name: record[name] for name in _SAID} | {"people": people}
    return key.hash("copy", _either_way(said))


def _identified(record: Row, source: Source, key: Key) -> Row:
    """Replace every id in a record by its pseudonym."""
    identities = [identity(key, named.role, named.field, named.person) for named in record["named"]]
    if "problem" in record:
        return record | {"identities": identities}
    roles = {"annotator": record["annotators"], "author": record["authors"]}
    people = [
        {"role": role, "pseudonym": pseudonym}
        for role, ids in roles.items()
        for pseudonym in sorted(key.pseudonym(person, source.namespace) for person in ids)
    ]

    def pseudonym(person: str | None) -> str | None:
        return person and key.pseudonym(canonical_id(person))

    places = [
        {"file": file, "line": line, "pseudonym": pseudonym(person)}
        for file, line, person in record.get("places", ())
    ]
    return record | {
        "id": key.hash("row", {name: record[name] for name in _SAID} | {"people": people}),
        "copy_key": copy_key(record, people, key),
        "people": people,
        "owner": record["owner"] and bucket([source.namespace, record["owner"]]),
        "identities": identities,
        "places": places or None,
        "writers": [pseudonym(person) for person in record.get("writers", ())] or None,
    }


def _either_way(said: Row) -> Row:
    """The same value for "a beats b" and for "b loses to a"."""
    if said["kind"] == "pair" and canonical(said["a"]) > canonical(said["b"]):
        return said | {"a": said["b"], "b": said["a"], "label": 1 - said["label"]}
    return said
