from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.data.checking import check_version
from headwater.checks.sources import NO_FEEDBACK, NOTHING_SET_ASIDE, READABLE, check_readable
from headwater.checks.suites import data_checks
from headwater.curation.intake.files import find_files, was_rotated_away
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import SUPPRESSING, Build, CheckResult
from headwater.lineage.restrictions import fingerprint
from headwater.progress import log
from headwater.settings.schema import TERMS, Source
from headwater.steps.contract import Attempt, Chunks, Context, Rows, Step

if TYPE_CHECKING:
    import polars as pl

_NOT_READ = {"withdrawn", "origin", "generated_by"}  # settings that have no bearing on `raw`
_NOT_PARSED = {"path", "annotators_are_authors", "keep_rotated", *_NOT_READ, *TERMS}  # or on a file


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
            if not find_files(context.workspace.folder, source, download=True) and not _rotated(
                context, name
            ):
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
        read = {name: digest(_hashes(context, name)) for name in _sources_to_read(context)}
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

        workspace, sources = context.workspace, _sources(context)
        context = _with_new_files(context)
        to_read, files, pieces, origins = _sources_to_read(context), [], [], []
        for name in sources:
            for file in _files(context, name) if name in to_read else _last_read(context, name):
                apply_suppressions(workspace, file["snapshot"])
                files.append(file | _describe(workspace.store.scan("snapshots", file["snapshot"])))
                pieces += (own := workspace.store.chunks("snapshots", file["snapshot"]))
                origins += [(name, file["path"], terms_of(sources[name]))] * len(own)
                context.tracker.log_input(attempt.run_id, name, file["sha256"])
        if not pieces:  # every source was erased before it was read
            return Rows(
                SCHEMA.to_frame(),
                DECISIONS.to_frame(),
                details={"files": []},
                index=INDEX.to_frame(),
            )
        outlines = (
            outline(piece.read(*OUTLINE), origins[at][0], at) for at, piece in enumerate(pieces)
        )
        numbers = by_chunk(repeats(pl.concat(outlines)), len(pieces))
        work = Work(context, attempt, None, sum(file["rows"] for file in files))
        done = work.map(
            "Giving ids",
            partial(identify, workspace.key),
            pieces,
            numbers,
            *zip(*origins, strict=True),
        )
        output = Chunks(
            done.chunks,
            done.table("decisions"),
            details={"files": files},
            tables={"set_aside": done.table("set_aside").drop("piece")},
            index=done.table("index").drop("piece"),
        )
        for name in to_read:
            layouts = {layout for f in files if f["source"] == name for layout in f["layouts"]}
            log.info(f"raw: {name} is read as {', '.join(sorted(layouts)) or 'no known layout'}")
        return output

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        thresholds = context.settings.checks
        set_aside = context.table(build, "decisions").to_dicts()
        readable = check_readable(
            build.details["files"], set_aside, thresholds.max_unreadable_share
        )
        verdicts = check_version(context, build)
        empty = build.counts is not None and not build.counts.rows
        return readable + [v.model_copy(update={"blames_input": empty}) for v in verdicts]


def unread_files(context: Context) -> list[str]:
    """List the sources' files that are new or changed since `raw` last read them."""
    raw, found = context.workspace.ledger.current("raw"), []
    read = {(file["path"], file["sha256"]) for file in raw.details["files"]} if raw else set()
    for source in context.settings.sources.values():
        with suppress(InputError):  # an erasure needs no source to be there
            files = find_files(context.workspace.folder, source).items()
            found += [path for path, file in files if (path, _sha256(context, file)) not in read]
    return found


def _sources(context: Context) -> dict[str, Source]:
    if not context.from_snapshots:
        return context.settings.sources
    as_read = context.current("raw").fingerprint.parameters["sources"]
    return {name: Source(**settings) for name, settings in as_read.items()}


def _sources_to_read(context: Context) -> dict[str, Source]:
    """Nothing of an erased source would be kept, so its files may go."""
    requests = context.workspace.ledger.requests(*SUPPRESSING)
    erased = {key for request in requests if request.target == "source" for key in request.keys}
    sources = {} if context.from_snapshots else context.settings.sources
    return {name: source for name, source in sources.items() if name not in erased}


def _with_new_files(context: Context) -> Context:
    """Tell the directory of the files at hand, by which it knows a source that was renamed."""
    files = [
        {"source": name, "path": path, "sha256": _sha256(context, file)}
        for name, source in _sources_to_read(context).items()
        for path, file in find_files(context.workspace.folder, source).items()
    ]
    return replace(context, new_files=files)


def _files(context: Context, name: str) -> list[dict[str, Any]]:
    found = find_files(context.workspace.folder, context.settings.sources[name])
    present = [_read(context, name, *file) for file in found.items()]
    if not (gone := _rotated(context, name)):
        return present
    renamed = {_content(context, file) for file in present}
    moved = {file["sha256"] for file in present}
    if rotated := [
        file
        for file in gone
        if file["sha256"] not in moved and _content(context, file) not in renamed
    ]:
        log.info(f"raw: keeping the rows of {len(rotated)} file(s) that {name} no longer has")
        _require_people_as_declared(context, name, rotated)
    return present + rotated


def _require_people_as_declared(context: Context, name: str, rotated: list[dict[str, Any]]) -> None:
    """Stop if a file that is gone cannot be read again for a field that now names its people."""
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


def _content(context: Context, file: dict[str, Any]) -> str:
    """The same after renaming or compressing."""
    ids = context.workspace.store.scan("snapshots", file["snapshot"]).select("id").collect()["id"]
    return digest(ids.drop_nulls().sort().to_list())


def _hashes(context: Context, name: str) -> list[Any]:
    source = context.settings.sources[name]
    files = find_files(context.workspace.folder, source).items()
    return [{path: _sha256(context, file) for path, file in files}, _joined(context, source)]


def _joined(context: Context, source: Source) -> list[str]:
    paths = (Path(join.path).expanduser() for join in source.join.values())
    return [_sha256(context, context.workspace.folder / path) for path in paths]


def _sha256(context: Context, file: Path) -> str:
    try:
        return context.workspace.cache.digest_file(file)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}. Check the file."
        ) from None


def _last_read(context: Context, name: str) -> list[dict[str, Any]]:
    last = context.workspace.ledger.current("raw")
    return [file for file in (last.details["files"] if last else []) if file["source"] == name]


def _rotated(context: Context, name: str) -> list[dict[str, Any]]:
    folder, source = context.workspace.folder, context.settings.sources[name]
    names = [name, *context.directory.former_names(name)] if source.keep_rotated else []
    files = (file | {"source": name} for known in names for file in _last_read(context, known))
    return [file for file in files if was_rotated_away(folder, source, file["path"])]


def _former_fields(context: Context, name: str) -> list[str]:
    """List the fields that are no longer declared, in which a request's subject may still be."""
    from headwater.people.ids import ROLES

    directory, requests = context.directory, context.workspace.ledger.requests("open", *SUPPRESSING)
    if not (subjects := [request for request in requests if request.target == "subject"]):
        return []
    declared = {field for role in ROLES for field in directory.fields(name, role)}
    scopes = [
        scope for request in subjects for scope in request.scopes or () if scope.source == name
    ]
    # In a role without a declared field, a field that was found before is found again.
    sought = {f for s in scopes if s.role and directory.fields(name, s.role) for f in s.fields}
    return sorted((sought | directory.fields_ever(name)) - declared)


def _read(context: Context, name: str, path: str, file: Path) -> dict[str, Any]:
    """Describe a file's snapshot, reading the file only if there is none for these bytes."""
    from headwater.assets.data.snapshots import take_snapshot
    from headwater.audit.suppression import put_snapshot
    from headwater.curation.intake.reading import Reader

    workspace, source = context.workspace, context.settings.sources[name]
    former_fields = _former_fields(context, name)
    reading = [source.model_dump(exclude=_NOT_PARSED), former_fields]
    how = digest([name, _joined(context, source), reading, Raw.version])
    snapshot = digest([how, sha256 := _sha256(context, file)])
    if not workspace.store.is_intact("snapshots", snapshot):
        earlier = next(
            (own["snapshot"] for own in _last_read(context, name) if own["path"] == path), None
        )
        with workspace.store.scratch() as draft:
            reader = Reader(path, source, workspace.folder, former_fields)
            requests = take_snapshot(context, name, reader, file, how, earlier, draft)
            if _sha256(context, file) != sha256:
                raise InputError(
                    f"{path} changed while it was being read. Run again once it is complete."
                )
            put_snapshot(workspace, snapshot, draft, requests)
    return {"source": name, "path": path, "sha256": sha256, "snapshot": snapshot}


def _describe(snapshot: pl.LazyFrame) -> dict[str, Any]:
    lines = snapshot.select("layout", "problem").collect()
    return {
        "layouts": lines["layout"].drop_nulls().unique().sort().to_list(),
        "rows": lines["problem"].null_count(),
        "unreadable": int((~lines["problem"].is_in(NO_FEEDBACK)).sum()),
    }
