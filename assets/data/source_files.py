"""Bring a source's snapshots up to date with its files, and keep those of files that have gone."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headwater.assets.inputs.files import file_named
from headwater.curation.intake.files import SourceFile, find_files, was_rotated_away
from headwater.curation.intake.remote.base import RemoteFile
from headwater.errors import InputError
from headwater.hashing import digest, digest_file
from headwater.ledger.entries import SUPPRESSING
from headwater.people.ids import ROLES
from headwater.progress import Progress, log
from headwater.settings.sources import TERMS
from headwater.steps.contract import Context

# What `raw` records of a file: its `source`, `path`, `sha256` and `snapshot`, and its `arrival`,
# which counts the runs that read something new. A query's batch also has its `cursor` and `reader`.
FileEntry = dict[str, Any]

READER_VERSION = 3  # raise it whenever the same file and settings could give other records
NOT_READ = {"withdrawn", "origin", "generated_by", "weight"}  # they have no bearing on `raw`
# Settings that have no bearing on a file's snapshot.
_NOT_PARSED = {"path", "annotators_are_authors", "keep_rotated", *NOT_READ, *TERMS}


def read_source(context: Context, name: str) -> list[FileEntry]:
    """Snapshot a source's files. Keep those that were rotated away, unless they were renamed."""
    source, last = context.settings.sources[name], last_read(context, name)
    files = find_files(context.workspace.folder, source)
    if source.cursor_field:
        present = [entry for file in files.items() for entry in _read_batches(context, name, *file)]
    else:
        present = list(_read_files(context, name, files))
    arrivals = {file["sha256"]: file.get("arrival", 0) for file in last}
    latest = max(arrivals.values(), default=-1) + 1
    present = [{"arrival": arrivals.get(file["sha256"], latest)} | file for file in present]
    same_bytes = {file["sha256"] for file in present}
    gone = [f for f in rotated_files(context, name, files) if f["sha256"] not in same_bytes]
    same_rows = {_rows_digest(context, file) for file in present} if gone else set()
    if rotated := [file for file in gone if _rows_digest(context, file) not in same_rows]:
        log.info(f"raw: keeping the rows of {len(rotated)} file(s) that {name} no longer has")
        _require_people_as_declared(context, name, rotated)
    _judge_labels(context, name, present + rotated)
    return present + rotated


def last_read(context: Context, name: str) -> list[FileEntry]:
    last = context.workspace.ledger.current("raw")
    return [file for file in (last.details["files"] if last else []) if file["source"] == name]


def rotated_files(context: Context, name: str, present: dict[str, SourceFile]) -> list[FileEntry]:
    folder, source = context.workspace.folder, context.settings.sources[name]
    names = [name, *context.directory.former_names(name)] if source.keep_rotated else []
    files = (file | {"source": name} for known in names for file in last_read(context, known))
    absent = (file for file in files if file["path"] not in present)
    return [file for file in absent if was_rotated_away(folder, source, file["path"])]


def source_hashes(context: Context, name: str) -> list[Any]:
    files = find_files(context.workspace.folder, context.settings.sources[name])
    return [versions_of(context, files), _joined_hashes(context, name)]


def versions_of(context: Context, files: Mapping[str, SourceFile]) -> dict[str, str]:
    """Return each file's SHA-256, or what stands for it where the file is remote."""
    local = {name: file for name, file in files.items() if isinstance(file, Path)}
    try:
        hashes = iter(context.workspace.cache.digest_files(list(local.values())))
    except OSError as error:
        message = f"Cannot read {error.filename}: {error.strerror}. Check the file."
        raise InputError(message) from None
    return {n: f.version if isinstance(f, RemoteFile) else next(hashes) for n, f in files.items()}


def version_of(context: Context, file: SourceFile) -> str:
    return versions_of(context, {"": file})[""]


def _read_files(context: Context, name: str, files: dict[str, SourceFile]) -> Iterator[FileEntry]:
    """Describe each file's snapshot, reading the file only if there is none for these bytes."""
    reader_key, progress = _reader_key(context, name), Progress(f"Reading {name}", len(files))
    earlier = {file["path"]: file["snapshot"] for file in reversed(last_read(context, name))}
    for path, sha256 in versions_of(context, files).items():
        snapshot = digest([reader_key, sha256])
        if not context.workspace.store.is_intact("snapshots", snapshot):
            with _downloaded(context, files[path]) as (local, _):
                expected = sha256 if local == files[path] else None
                _snapshot(context, name, path, local, snapshot, expected, earlier.get(path))
        progress.advance()
        yield {"source": name, "path": path, "sha256": sha256, "snapshot": snapshot}


def _read_batches(context: Context, name: str, path: str, query: SourceFile) -> list[FileEntry]:
    """Keep the batches that a query has given, and add one with its rows from the cursor on."""
    store, reader_key = context.workspace.store, _reader_key(context, name)
    batches = last_read(context, name) if context.settings.sources[name].keep_rotated else []
    if not all(
        (batch["path"], batch.get("reader")) == (path, reader_key)
        and store.is_intact("snapshots", batch["snapshot"])
        for batch in batches
    ):
        batches = []
    version = version_of(context, query)
    if batches and batches[-1]["sha256"] == version:
        return batches
    with _downloaded(context, query, batches[-1]["cursor"] if batches else None) as (local, cursor):
        snapshot = digest([reader_key, digest_file(local)])
        if not store.is_intact("snapshots", snapshot):
            same_path = (f["snapshot"] for f in last_read(context, name) if f["path"] == path)
            _snapshot(context, name, path, local, snapshot, None, next(same_path, None))
    entry = {"source": name, "path": path, "sha256": version, "snapshot": snapshot}
    others = [batch for batch in batches if batch["snapshot"] != snapshot]
    arrival = max((batch["arrival"] + 1 for batch in batches), default=0)
    return [*others, entry | {"cursor": cursor, "reader": reader_key, "arrival": arrival}]


@contextmanager
def _downloaded(
    context: Context, file: SourceFile, after: Any = None
) -> Iterator[tuple[Path, Any]]:
    """Yield a file on this machine, and any cursor. A download is deleted afterwards."""
    if isinstance(file, Path):
        yield file, None
    else:
        with context.workspace.store.scratch() as folder:
            yield folder / "download", file.download(folder / "download", after)


def _snapshot(
    context: Context,
    name: str,
    path: str,
    file: Path,
    snapshot: str,
    sha256: str | None,
    earlier: str | None,
) -> None:
    """Read a file into the store. With `sha256`, refuse if it has changed by the end."""
    from headwater.assets.data.snapshots import take_snapshot
    from headwater.audit.suppression import put_snapshot
    from headwater.curation.intake.reading import Reader

    workspace, source = context.workspace, context.settings.sources[name]
    key = _reader_key(context, name)
    with workspace.store.scratch() as draft:
        reader = Reader(path, source, workspace.folder, _former_fields(context, name))
        requests = take_snapshot(context, name, reader, file, key, earlier, draft)
        if sha256 and version_of(context, file) != sha256:
            raise InputError(
                f"{path} changed while it was being read. Run again once it is complete."
            )
        put_snapshot(workspace, snapshot, draft, requests)


def _reader_key(context: Context, name: str) -> str:
    """Hash all that a snapshot depends on besides its file."""
    settings = context.settings.sources[name].model_dump(exclude=_NOT_PARSED)
    options = [settings, _former_fields(context, name)]
    return digest([name, _joined_hashes(context, name), options, READER_VERSION])


def _judge_labels(context: Context, name: str, files: list[FileEntry]) -> None:
    """Refuse ratings whose scale or direction is unclear, taking the source's files together."""
    from headwater.audit.readings import FIELDS_FILE
    from headwater.curation.intake.labels import LabelTally
    from headwater.curation.intake.tally import judge_labels

    folders = (context.workspace.store.folder("snapshots", file["snapshot"]) for file in files)
    paths = (folder / FIELDS_FILE for folder in folders)
    stored = [json.loads(path.read_bytes()) for path in paths if path.exists()]
    tallies = [
        (LabelTally(**facts["labels"]), facts["scales"]) for facts in stored if "labels" in facts
    ]
    judge_labels(f"The source {name}", context.settings.sources[name], tallies)


def _former_fields(context: Context, name: str) -> list[str]:
    """List the fields that are no longer declared, in which a request's subject may still be."""
    directory, requests = context.directory, context.workspace.ledger.requests("open", *SUPPRESSING)
    if not (subjects := [request for request in requests if request.target == "subject"]):
        return []
    declared = {field for role in ROLES for field in directory.fields(name, role)}
    scopes = [s for request in subjects for s in request.scopes or () if s.source == name]
    # In a role without a declared field, a field that was found before is found again.
    sought = {f for s in scopes if s.role and directory.fields(name, s.role) for f in s.fields}
    return sorted((sought | directory.fields_ever(name)) - declared)


def _require_people_as_declared(context: Context, name: str, rotated: list[FileEntry]) -> None:
    """Refuse a rotated file that was read without a field that is declared to name its people."""
    from headwater.audit.readings import stored_readings

    readings = {reading.snapshot: reading for reading in stored_readings(context.workspace)}
    for file in rotated:
        reading = readings.get(file["snapshot"])
        if file["rows"] and reading and (fields := reading.unread_fields(context.directory)):
            raise InputError(
                f"{file['path']} is gone, and was read before {fields[0]} was declared to name its"
                " people, so an erasure could not find their rows in it. Put the file back, or"
                " declare the people as before. To go on without the rows of the files that are"
                f" gone, run once with --set sources.{name}.keep_rotated=false."
            )


def _rows_digest(context: Context, file: FileEntry) -> str:
    """Hash the ids of a file's rows, which renaming or compressing the file does not change."""
    ids = context.workspace.store.scan("snapshots", file["snapshot"]).select("id").collect()["id"]
    return digest(ids.drop_nulls().sort().to_list())


def _joined_hashes(context: Context, name: str) -> list[str]:
    joins, setting = context.settings.sources[name].join.values(), f"sources.{name}.join"
    return [version_of(context, file_named(context, join.path, setting)) for join in joins]
