"""The `raw` step: read every source's files into one record schema."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.data.checking import check_version
from headwater.assets.inputs.files import file_named
from headwater.checks.sources import NO_FEEDBACK, NOTHING_SET_ASIDE, READABLE, check_readable
from headwater.checks.suites import data_checks
from headwater.curation.intake.files import find_files, was_rotated_away
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import SUPPRESSING, Build, CheckResult
from headwater.lineage.restrictions import fingerprint
from headwater.people.ids import ROLES
from headwater.progress import log
from headwater.settings.schema import TERMS, Source
from headwater.steps.contract import Attempt, Chunks, Context, Rows, Step

if TYPE_CHECKING:
    import polars as pl

_NOT_READ = {"withdrawn", "origin", "generated_by"}  # settings that have no bearing on `raw`
# Settings that have no bearing on a file's snapshot.
_NOT_PARSED = {"path", "annotators_are_authors", "keep_rotated", *_NOT_READ, *TERMS}


class Raw(Step):
    """Every source in one record schema, with its people and its declared terms.

    An unreadable line is recorded by file, line and reason. An edited file replaces its rows, and
    a file that was rotated away keeps them. Erased rows are left out, whatever the files hold.
    """

    name = "raw"
    version = 1
    group = "sources"
    kinds = frozenset({"polars", "parquet"})
    checks = (READABLE, NOTHING_SET_ASIDE, *data_checks("raw"))
    stateful = True

    def prepare(self, context: Context) -> None:
        if not _sources(context):
            raise InputError(
                "The project has no sources. Declare one with `headwater add FILE --name NAME`."
            )
        for name, source in _sources_to_read(context).items():
            files = find_files(context.workspace.folder, source, download=True)
            if not files and not _rotated_files(context, name):
                raise InputError(
                    f"The source {name} has no files: nothing matches {', '.join(source.path)}."
                    f" Correct sources.{name}.path."
                )
        if not context.from_snapshots and context.workspace.ledger.requests():
            from headwater.assets.data.sources import follow_sources

            follow_sources(_with_new_files(context))

    def parameters(self, context: Context) -> dict[str, Any]:
        sources, last = _sources(context), context.workspace.ledger.current("raw")
        known = last.fingerprint.parameters["files"] if last else {}
        read = {name: digest(_source_hashes(context, name)) for name in _sources_to_read(context)}
        return {
            "sources": {name: s.model_dump(exclude=_NOT_READ) for name, s in sources.items()},
            "files": {name: read.get(name, known.get(name)) for name in sources},
            "erasures": fingerprint(context.workspace.ledger.requests(*SUPPRESSING)),
        }

    def compute(self, context: Context, attempt: Attempt) -> Rows | Chunks:
        import polars as pl

        from headwater.audit.suppression import apply_suppressions
        from headwater.curation.intake.assembly import OUTLINE, identify, outline, repeats, terms_of
        from headwater.records.chunks import by_chunk
        from headwater.records.schema import DECISIONS, INDEX, SCHEMA
        from headwater.steps.work import Work

        context = _with_new_files(context)
        workspace, to_read = context.workspace, _sources_to_read(context)
        files, chunks, origins = [], [], []
        for name, source in _sources(context).items():
            list_files = _read_source if name in to_read else _last_read
            for file in list_files(context, name):
                snapshot = file["snapshot"]
                apply_suppressions(workspace, snapshot)
                files.append(file | _line_counts(workspace.store.scan("snapshots", snapshot)))
                for chunk in workspace.store.chunks("snapshots", snapshot):
                    chunks.append(chunk)
                    origins.append((name, file["path"], terms_of(source)))
                context.tracker.log_input(attempt.run_id, name, file["sha256"])
        if not chunks:  # every source was erased before it was read
            rows, decisions = SCHEMA.to_frame(), DECISIONS.to_frame()
            return Rows(rows, decisions, details={"files": []}, index=INDEX.to_frame())
        outlines = (outline(c.read(*OUTLINE), origins[i][0], i) for i, c in enumerate(chunks))
        numbers = by_chunk(repeats(pl.concat(outlines)), len(chunks))
        work = Work(context, attempt, None, sum(file["rows"] for file in files))
        give_ids = partial(identify, workspace.key)
        result = work.map("Giving ids", give_ids, chunks, numbers, *zip(*origins, strict=True))
        for name in to_read:
            layouts = {layout for f in files if f["source"] == name for layout in f["layouts"]}
            log.info(f"raw: {name} is read as {', '.join(sorted(layouts)) or 'no known layout'}")
        return Chunks(
            result.chunks,
            result.table("decisions"),
            details={"files": files},
            tables={"set_aside": result.table("set_aside").drop("chunk")},
            index=result.table("index").drop("chunk"),
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        max_share = context.settings.checks.max_unreadable_share
        set_aside = context.table(build, "decisions").to_dicts()
        readable = check_readable(build.details["files"], set_aside, max_share)
        results = check_version(context, build)
        is_empty = build.counts is not None and not build.counts.rows
        return readable + [r.model_copy(update={"blames_input": is_empty}) for r in results]


def unread_files(context: Context) -> list[str]:
    """List the sources' files that are new or changed since `raw` last read them."""
    raw, unread = context.workspace.ledger.current("raw"), []
    read = {(file["path"], file["sha256"]) for file in raw.details["files"]} if raw else set()
    for source in context.settings.sources.values():
        with suppress(InputError):  # an erasure needs no source to be there
            files = find_files(context.workspace.folder, source).items()
            unread += [path for path, file in files if (path, _sha256(context, file)) not in read]
    return unread


def _sources(context: Context) -> dict[str, Source]:
    if not context.from_snapshots:
        return context.settings.sources
    as_read = context.current("raw").fingerprint.parameters["sources"]
    return {name: Source(**settings) for name, settings in as_read.items()}


def _sources_to_read(context: Context) -> dict[str, Source]:
    """Return the sources that are not erased. An erased source's files need not exist."""
    requests = context.workspace.ledger.requests(*SUPPRESSING)
    erased = {key for request in requests if request.target == "source" for key in request.keys}
    sources = {} if context.from_snapshots else context.settings.sources
    return {name: source for name, source in sources.items() if name not in erased}


def _with_new_files(context: Context) -> Context:
    """Add the current files to the context, whose directory recognizes renamed sources by them."""
    files = [
        {"source": name, "path": path, "sha256": _sha256(context, file)}
        for name, source in _sources_to_read(context).items()
        for path, file in find_files(context.workspace.folder, source).items()
    ]
    return replace(context, new_files=files)


def _read_source(context: Context, name: str) -> list[dict[str, Any]]:
    """Snapshot a source's files. Keep those that were rotated away, unless they were renamed."""
    paths = find_files(context.workspace.folder, context.settings.sources[name])
    present = [_read_file(context, name, *file) for file in paths.items()]
    if not (gone := _rotated_files(context, name)):
        return present
    same_rows = {_rows_digest(context, file) for file in present}
    same_bytes = {file["sha256"] for file in present}
    gone = [file for file in gone if file["sha256"] not in same_bytes]
    if rotated := [file for file in gone if _rows_digest(context, file) not in same_rows]:
        log.info(f"raw: keeping the rows of {len(rotated)} file(s) that {name} no longer has")
        _require_people_as_declared(context, name, rotated)
    return present + rotated


def _read_file(context: Context, name: str, path: str, file: Path) -> dict[str, Any]:
    """Describe a file's snapshot, reading the file only if there is none for these bytes."""
    from headwater.assets.data.snapshots import take_snapshot
    from headwater.audit.suppression import put_snapshot
    from headwater.curation.intake.reading import Reader

    workspace, source = context.workspace, context.settings.sources[name]
    former_fields = _former_fields(context, name)
    options = [source.model_dump(exclude=_NOT_PARSED), former_fields]
    reader_key = digest([name, _joined_hashes(context, name), options, Raw.version])
    snapshot = digest([reader_key, sha256 := _sha256(context, file)])
    if not workspace.store.is_intact("snapshots", snapshot):
        same_path = (f["snapshot"] for f in _last_read(context, name) if f["path"] == path)
        earlier = next(same_path, None)
        with workspace.store.scratch() as draft:
            reader = Reader(path, source, workspace.folder, former_fields)
            requests = take_snapshot(context, name, reader, file, reader_key, earlier, draft)
            if _sha256(context, file) != sha256:
                message = f"{path} changed while it was being read. Run again once it is complete."
                raise InputError(message)
            put_snapshot(workspace, snapshot, draft, requests)
    return {"source": name, "path": path, "sha256": sha256, "snapshot": snapshot}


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


def _rotated_files(context: Context, name: str) -> list[dict[str, Any]]:
    folder, source = context.workspace.folder, context.settings.sources[name]
    names = [name, *context.directory.former_names(name)] if source.keep_rotated else []
    files = (file | {"source": name} for known in names for file in _last_read(context, known))
    return [file for file in files if was_rotated_away(folder, source, file["path"])]


def _require_people_as_declared(context: Context, name: str, rotated: list[dict[str, Any]]) -> None:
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


def _rows_digest(context: Context, file: dict[str, Any]) -> str:
    """Hash the ids of a file's rows, which renaming or compressing the file does not change."""
    ids = context.workspace.store.scan("snapshots", file["snapshot"]).select("id").collect()["id"]
    return digest(ids.drop_nulls().sort().to_list())


def _source_hashes(context: Context, name: str) -> list[Any]:
    files = find_files(context.workspace.folder, context.settings.sources[name]).items()
    return [{path: _sha256(context, file) for path, file in files}, _joined_hashes(context, name)]


def _joined_hashes(context: Context, name: str) -> list[str]:
    joins, setting = context.settings.sources[name].join.values(), f"sources.{name}.join"
    return [_sha256(context, file_named(context, join.path, setting)) for join in joins]


def _sha256(context: Context, file: Path) -> str:
    try:
        return context.workspace.cache.digest_file(file)
    except OSError as error:
        message = f"Cannot read {error.filename}: {error.strerror}. Check the file."
        raise InputError(message) from None


def _last_read(context: Context, name: str) -> list[dict[str, Any]]:
    last = context.workspace.ledger.current("raw")
    return [file for file in (last.details["files"] if last else []) if file["source"] == name]


def _line_counts(snapshot: pl.LazyFrame) -> dict[str, Any]:
    lines = snapshot.select("layout", "problem").collect()
    return {
        "layouts": lines["layout"].drop_nulls().unique().sort().to_list(),
        "rows": lines["problem"].null_count(),
        "unreadable": int((~lines["problem"].is_in(NO_FEEDBACK)).sum()),
    }
