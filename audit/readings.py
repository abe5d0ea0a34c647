"""Read snapshots, the stored copies of source files, and the fields that named their people."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import polars as pl

from headwater.audit import Json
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
    """One snapshot, and how its file was read."""

    snapshot: str
    source: str
    path: str | None  # None if the run that took it never finished
    people_fields: Mapping[str, str]  # the role of each field that ids were read from
    columns: frozenset[int] | None  # by `column_code`. Unknown before format 3

    def may_have(self, field: str) -> bool:
        """Whether the file had this field, or its columns are unknown."""
        names = field.partition(".")[0], field.replace(".", "_")
        return self.columns is None or not self.columns.isdisjoint(map(column_code, names))

    def unread_fields(self, directory: Directory) -> list[str]:
        """List the fields that now name the source's people, and were passed over in this file."""
        read = {field.replace(".", "_") for field in self.people_fields}
        declared = [field for role in ROLES for field in directory.fields(self.source, role)]
        return [f for f in declared if f.replace(".", "_") not in read and self.may_have(f)]


def snapshots_of(raw: Build | None) -> set[str]:
    """Return the names of the snapshots that a build of `raw` was made from."""
    return {file["snapshot"] for file in raw.details["files"]} if raw else set()


def chunk_paths(workspace: Workspace, snapshot: str) -> list[Path]:
    """List a snapshot's Parquet files, without verifying their checksums."""
    return sorted(workspace.store.folder("snapshots", snapshot).glob("*.parquet"))


def stored_readings(workspace: Workspace) -> list[Reading]:
    """Describe every stored snapshot, also those of runs that never finished."""
    files: dict[str, Json] = {}  # by snapshot
    settings: dict[str, Json] = {}  # of its source, by snapshot
    for raw in reversed(list(workspace.ledger.history(Build, "raw"))):
        sources = raw.fingerprint.parameters["sources"]
        for file in raw.details["files"]:
            files[file["snapshot"]] = file
            # A rotated file is carried from build to build, and was read by the first.
            settings.setdefault(file["snapshot"], sources[file["source"]])
    readings = []
    for name in workspace.store.names("snapshots"):
        if (fields_file := workspace.store.folder("snapshots", name) / FIELDS_FILE).exists():
            facts = json.loads(fields_file.read_bytes())
            source, columns = facts["source"], frozenset(facts["columns"])
            fields = facts["people_fields"]
        else:
            source, columns = "", None
            fields = {
                field_name(field): role
                for role in ROLES
                for field in settings.get(name, {}).get(FIELD_SETTINGS[role]) or USUAL_FIELDS[role]
            }
        file = files.get(name, {"source": source})
        readings.append(Reading(name, file["source"], file.get("path"), fields, columns))
    return readings


def wrong_fields(readings: Iterable[Reading], directory: Directory, source: str) -> set[str]:
    """Return the fields that ids were wrongly read from, in files that had the declared ones."""
    names = directory.names_of(source)
    declared = {role: directory.fields(source, role) for role in ROLES}
    return {
        field
        for reading in readings
        if reading.source in names and reading.columns
        for role, fields in declared.items()
        if any(map(reading.may_have, fields))
        for field, field_role in reading.people_fields.items()
        if field_role == role
    }.difference(*declared.values())


def scan_records(
    workspace: Workspace, directory: Directory, readings: Sequence[Reading] | None = None
) -> pl.LazyFrame:
    """Scan the index entry of each stored record, once for every reading that holds it.

    By default that is every snapshot, and every table that a step has read for itself.
    """
    store, scans = workspace.store, []
    for reading in stored_readings(workspace) if readings is None else readings:
        for path in chunk_paths(workspace, reading.snapshot):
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


def scan_lines(path: Path, key: Key) -> pl.LazyFrame:
    """Scan a chunk of a snapshot for everything but its text, in any storage format."""
    lines = pl.scan_parquet(path, glob=False)
    if "content" in lines.collect_schema():
        return with_identities(lines)
    return _upgraded(path, path.stat().st_mtime_ns, key).lazy()


@lru_cache(1024)
def _upgraded(path: Path, _modified: int, key: Key) -> pl.DataFrame:
    lines = with_identities(with_content(pl.read_parquet(path, glob=False), key))
    return lines.select(*INDEX, "problem")
