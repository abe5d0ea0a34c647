"""A snapshot: one file's records, with pseudonyms for its people, and the lines set aside."""

from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

import polars as pl

from headwater.curation.intake.reading import read_records
from headwater.hashing import Key, canonical
from headwater.people.content import with_content
from headwater.people.ids import canonical_id, identity
from headwater.records.schema import CONVERSATION, MARKS, SCHEMA, Row, to_frame
from headwater.records.shards import bucket
from headwater.settings.sources import Source

# A line with a `problem` has no text. `id` is provisional until identical rows are numbered.
SNAPSHOT = pl.Schema(
    {**SCHEMA, "line": pl.Int64(), "layout": pl.String(), "problem": pl.String(), **MARKS}
    | {"writers": pl.List(pl.String)}  # of each turn, where several people wrote the record
    # What orders the records that share a key, and the id that may be a key but is not declared.
    | {"revised": pl.Datetime("us"), "position": pl.Int64(), "likely_key": pl.String()}
)

_BATCH_ROWS = 2000
_CONTENT = ("kind", "prompt", "a", "b", "label", "tools")
# Requests and corrections name rows by hashes that were taken before messages had these fields.
_ADDED_LATER = {"tool_call_id", "reasoning_content", "weight"}


def read_snapshot(
    path: Path, name: str, source: Source, key: Key, folder: Path = Path()
) -> pl.DataFrame:
    """Read a whole file into memory. The paths of its joined files start from `folder`."""
    return as_lines(read_records(path, name, source, folder), source, key)


def as_lines(records: Iterable[Row], source: Source, key: Key) -> pl.DataFrame:
    """Pseudonymize records, and return them as the lines of a snapshot."""
    lines = (_pseudonymize(record, source, key) for record in records)
    batches = iter(lambda: list(islice(lines, _BATCH_ROWS)), [])
    return with_content(pl.concat(to_frame(batch, SNAPSHOT) for batch in chain([[]], batches)), key)


def copy_key(record: Row, people: list[Row], key: Key) -> str:
    """Return the key that a record shares with its exact copies, if it has these people."""
    record = record | {part: _without(record[part], _ADDED_LATER) for part in CONVERSATION}
    content = {name: record[name] for name in _CONTENT} | {"people": people}
    # "a beats b" is a copy of "b loses to a".
    if record["kind"] == "pair" and canonical(record["a"]) > canonical(record["b"]):
        content |= {"a": record["b"], "b": record["a"], "label": 1 - record["label"]}
    return key.hash("copy", content)


def _pseudonymize(record: Row, source: Source, key: Key) -> Row:
    """Replace every id in a record by its pseudonym."""
    identities = [identity(key, ref.role, ref.field, ref.person) for ref in record["named"]]
    marks = {"identities": identities} | _revision_marks(record, source, key)
    if "kind" not in record:
        return record | marks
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
    if "problem" in record:  # it has no consent, so all that is kept is what recognizes it
        known_by = {"copy_key": copy_key(record, people, key), "places": places or None}
        return {name: record[name] for name in ("line", "problem", "position")} | marks | known_by
    content = {name: record[name] for name in _CONTENT}
    content |= {part: _without(record[part], {"tool_call_id"}) for part in CONVERSATION}
    return (
        record
        | marks
        | {
            "id": key.hash("row", content | {"people": people}),
            "copy_key": copy_key(record, people, key),
            "people": people,
            "owner": record["owner"] and bucket([source.namespace, record["owner"]]),
            "places": places or None,
            "writers": [pseudonym(person) for person in record.get("writers", ())] or None,
        }
    )


def _revision_marks(record: Row, source: Source, key: Key) -> Row:
    """Hash a record's key, or the id that might be one, with what a revision would not change."""
    marks = dict.fromkeys(["record_key", "key", "likely_key", "revised"])
    people = [ref.person for ref in record["named"]]
    if plain := record.get("key"):
        is_shown = source.query and set(plain.split(", ")).isdisjoint(people)
        return marks | {
            "record_key": key.hash("record", plain),
            "key": plain if is_shown else None,
            "revised": record["revised"] or record.get("time"),
        }
    if "kind" in record and record.get("likely_key") and record["likely_key"][1]:
        name, ids = record["likely_key"]
        opening = next(t["content"] for t in record["prompt"] + record["a"] if t["role"] == "user")
        return marks | {"likely_key": f"{name} {key.hash('record', [ids, people, opening])}"}
    return marks


def _without(messages: list[Row], names: set[str]) -> list[Row]:
    if all(map(names.isdisjoint, messages)):
        return messages
    return [{k: v for k, v in message.items() if k not in names} for message in messages]
