"""The stored readings of source files, called snapshots, and how each named its people."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from headwater.hashing import Key
from headwater.ledger.entries import Build
from headwater.lineage.restrictions import readers_of_rows
from headwater.people.content import with_content
from headwater.people.directory import Directory
from headwater.people.fields import FIELD_SETTINGS, USUAL_FIELDS, column_code, field_name
from headwater.people.ids import ROLES
from headwater.people.index import scan_index, with_identities
from headwater.records.schema import INDEX
from headwater.workspace.local import Workspace

FIELDS_FILE = "fields.json"  # in a snapshot: its file's `people_fields` and `columns`
RECORDS = pl.Schema({**INDEX, "reading": pl.String(), "is_misread": pl.Boolean()})


@dataclass(frozen=True)
class Reading:
    snapshot: str
    source: str
    path: str | None  # None if the run that took it never finished
    people_fields: Mapping[str, str]  # from which ids were read, with their role
    columns: frozenset[int] | None  # by `column_code`. Unknown before format 3

    def may_have(self, field: str) -> bool:
        names = field.partition(".")[0], field.replace(".", "_")
        return self.columns is None or not self.columns.isdisjoint(map(column_code, names))

    def unread_fields(self, directory: Directory) -> list[str]:
        """List the fields that now name the source's people, and were passed over in this file."""
        read = {field.replace(".", "_") for field in self.people_fields}
        declared = [field for role in ROLES for field in directory.fields(self.source, role)]
        return [f for f in declared if f.replace(".", "_") not in read and self.may_have(f)]


def stored_readings(workspace: Workspace) -> list[Reading]:
    store = workspace.store
    known: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}  # the file and its settings
    for raw in reversed(list(workspace.ledger.history(Build, "raw"))):
        for file in raw.details["files"]:
            # A rotated file is carried from build to build, and was read by the first.
            declared = raw.fingerprint.parameters["sources"][file["source"]]
            known[file["snapshot"]] = file, known.get(file["snapshot"], (file, declared))[1]
    readings = []
    for name in store.names("snapshots"):
        file, declared = known.get(name, ({}, {}))
        if (described := store.folder("snapshots", name) / FIELDS_FILE).exists():
            facts = json.loads(described.read_bytes())
            source, columns = facts["source"], frozenset(facts["columns"])
            fields = facts["people_fields"]
        else:
            source, columns = "", None
            fields = {
                field_name(field): role
                for role in ROLES
                for field in declared.get(FIELD_SETTINGS[role]) or USUAL_FIELDS[role]
            }
        source, path = file.get("source", source), file.get("path")
        readings.append(Reading(name, source, path, fields, columns))
    return readings


def wrong_fields(readings: Iterable[Reading], directory: Directory, source: str) -> set[str]:
    """Return the fields that were read for ids in files that had the ones now declared."""
    names = directory.names_of(source)
    declared = {role: directory.fields(source, role) for role in ROLES}
    return {
        field
        for reading in readings
        if reading.source in names and reading.columns
        for role, fields in declared.items()
        if any(map(reading.may_have, fields))
        for field, its_role in reading.people_fields.items()
        if its_role == role
    }.difference(*declared.values())


def scan_records(
    workspace: Workspace, directory: Directory, readings: Sequence[Reading] | None = None
) -> pl.LazyFrame:
    """Scan the index entry of each stored record, once for every reading that holds it.

    By default that is every snapshot, and every table that a step has read for itself.
    """
    store, scans = workspace.store, []
    for reading in stored_readings(workspace) if readings is None else readings:
        for path in sorted(store.folder("snapshots", reading.snapshot).glob("*.parquet")):
            lines = scan_lines(path, workspace.key).filter(pl.col("problem").is_null())
            lines = lines.with_columns(
                source=pl.lit(reading.source) if reading.source else "source",
                file=pl.lit(reading.path, pl.String),
                reading=pl.lit(reading.snapshot),
                is_misread=bool(reading.unread_fields(directory)),
            )
            scans.append(lines.select(RECORDS.names()))
    tables = (build for build in readers_of_rows(workspace) if build.asset != "raw")
    for name in {build.tables["index"] for build in tables} if readings is None else ():
        scans.append(scan_index(store, name).with_columns(reading=pl.lit(name), is_misread=False))
    return pl.concat([RECORDS.to_frame().lazy(), *scans])


def scan_lines(piece: Path, key: Key) -> pl.LazyFrame:
    """Scan a piece of a snapshot for all but its text, whichever format it was stored in."""
    lines = pl.scan_parquet(piece, glob=False)
    if "content" in lines.collect_schema():
        return lines
    return _upgraded(piece, piece.stat().st_mtime_ns, key).lazy()


@lru_cache(1024)
def _upgraded(piece: Path, _modified: int, key: Key) -> pl.DataFrame:
    lines = with_identities(with_content(pl.read_parquet(piece, glob=False), key))
    return lines.select(*INDEX, "problem")
