"""The `raw` step: read every source's files into one record schema."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

from headwater.assets.data.checking import check_version
from headwater.assets.data.source_files import (
    NOT_READ,
    READER_VERSION,
    FileEntry,
    last_read,
    read_source,
    rotated_files,
    source_hashes,
    versions_of,
)
from headwater.checks.sources import NO_FEEDBACK, NOTHING_SET_ASIDE, READABLE, check_readable
from headwater.checks.suites import data_checks
from headwater.curation.intake.files import find_files, is_live
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import SUPPRESSING, Build, CheckResult
from headwater.lineage.restrictions import NO_CONSENT, fingerprint
from headwater.progress import log
from headwater.settings.sources import Source
from headwater.steps.contract import Attempt, Chunks, Context, Rows, Step

if TYPE_CHECKING:
    import polars as pl

    from headwater.records.chunks import Chunk

_MAX_INPUTS = 20


class Raw(Step):
    """Every source in one record schema, with its people and its declared terms.

    An unreadable line is recorded by file, line and reason. An edited file replaces its rows, and
    a file that was rotated away keeps them. Of the records that share a key, the latest stands.
    Erased rows are left out, whatever the files hold.
    """

    name = "raw"
    version = READER_VERSION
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
            if not files and not rotated_files(context, name, files):
                raise InputError(
                    f"The source {name} has no files: nothing matches {', '.join(source.path)}."
                    f" Correct sources.{name}.path."
                )
            if is_live(source):
                source_hashes(context, name)  # raises if the server cannot be read
        if not context.from_snapshots and context.workspace.ledger.requests():
            from headwater.assets.data.sources import follow_sources

            follow_sources(_with_new_files(context))

    def parameters(self, context: Context) -> dict[str, Any]:
        sources, last = _sources(context), context.workspace.ledger.current("raw")
        known = last.fingerprint.parameters["files"] if last else {}
        read = {}
        for name, source in _sources_to_read(context).items():
            # `status` works while a server is down. A run has asked it already, in `prepare`.
            with suppress(InputError) if is_live(source) else nullcontext():
                read[name] = digest(source_hashes(context, name))
        return {
            "sources": {name: s.model_dump(exclude=NOT_READ) for name, s in sources.items()},
            "files": {name: read.get(name, known.get(name)) for name in sources},
            "erasures": fingerprint(context.workspace.ledger.requests(*SUPPRESSING)),
        }

    def compute(self, context: Context, attempt: Attempt) -> Rows | Chunks:
        import polars as pl

        from headwater.assets.data.bundles import chunks_of
        from headwater.curation.intake import assembly, revisions
        from headwater.records.chunks import by_chunk
        from headwater.records.schema import DECISIONS, INDEX, SCHEMA
        from headwater.steps.work import Work

        context = _with_new_files(context)
        sources, to_read = _sources(context), _sources_to_read(context)
        files = [
            dict(file)
            for name in sources
            for file in (read_source if name in to_read else last_read)(context, name)
        ]
        _count_lines(context, files)
        _log_inputs(context, attempt, files)
        chunks, origins, outlines = list["Chunk"](), [], []
        ranks = revisions.file_ranks(files)
        for chunk, held in chunks_of(context, files):
            name, lines = files[held[0]]["source"], chunk.read(*assembly.OUTLINE)
            outlines.append(assembly.outline(lines, name, len(chunks), [ranks[i] for i in held]))
            origins.append(
                (name, [files[i]["path"] for i in held], assembly.terms_of(sources[name]))
            )
            chunks.append(chunk)
        if not chunks:  # every source was erased before it was read
            rows, decisions = SCHEMA.to_frame(), DECISIONS.to_frame()
            return Rows(rows, decisions, details={"files": []}, index=INDEX.to_frame())
        lines = revisions.with_replaced(pl.concat(outlines))
        paths = [file["path"] for _, file in sorted(zip(ranks, files, strict=True))]
        revisions.refuse_undeclared_keys(lines.filter(pl.col("source").is_in(list(to_read))), paths)
        numbers = by_chunk(assembly.renumbered(lines), len(chunks))
        work = Work(context, attempt, None, sum(file["rows"] for file in files))
        give_ids = partial(assembly.identify, context.workspace.key)
        result = work.map("Giving ids", give_ids, chunks, numbers, *zip(*origins, strict=True))
        for name in to_read:
            layouts = {layout for f in files if f["source"] == name for layout in f["layouts"]}
            log.info(f"raw: {name} is read as {', '.join(sorted(layouts)) or 'no known layout'}")
        tables = {"set_aside": result.table("set_aside").drop("chunk")}
        if (withdrawn := _withdrawals(context, lines)).height:
            tables[NO_CONSENT] = withdrawn
        return Chunks(
            result.chunks,
            result.table("decisions"),
            details={"files": files},
            tables=tables,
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
            versions = versions_of(context, find_files(context.workspace.folder, source))
            unread += [path for path, version in versions.items() if (path, version) not in read]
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
    folder, sources = context.workspace.folder, _sources_to_read(context)
    files = [
        {"source": name, "path": path, "sha256": version}
        for name, source in sources.items()
        for path, version in versions_of(context, find_files(folder, source)).items()
    ]
    return replace(context, new_files=files)


def _withdrawals(context: Context, lines: pl.DataFrame) -> pl.DataFrame:
    """List the rows without consent, among these lines and in the last build."""
    import polars as pl

    from headwater.curation.intake.revisions import withdrawals

    last = context.workspace.ledger.current("raw")
    earlier = pl.DataFrame(schema={"source": pl.String, "hash": pl.String})
    if last and NO_CONSENT in last.tables:
        waived = [name for name, source in _sources(context).items() if not source.consent_field]
        earlier = context.table(last, NO_CONSENT).filter(~pl.col("source").is_in(waived))
    found = withdrawals(lines, earlier)
    # A model may have learned from a source under a name that it no longer has.
    renamed = (
        found.filter(source=name).with_columns(source=pl.lit(former))
        for name in _sources(context)
        for former in context.directory.former_names(name)
    )
    return pl.concat([found, *renamed]).unique().sort("source", "hash")


def _count_lines(context: Context, files: list[FileEntry]) -> None:
    """Apply any new erasures to the files' snapshots, and add their counts of lines to `files`."""
    from headwater.audit.suppression import apply_suppressions

    workspace, last = context.workspace, context.workspace.ledger.current("raw")
    erasures = workspace.ledger.requests(*SUPPRESSING)
    is_settled = last and all(request.number < last.number for request in erasures)
    known = (
        {file["snapshot"]: file for file in last.details["files"]} if last and is_settled else {}
    )
    for file in files:
        if counted := known.get(file["snapshot"]):
            file |= {name: counted[name] for name in ("layouts", "rows", "unreadable")}
            continue
        apply_suppressions(workspace, file["snapshot"])
        lines = (
            workspace.store.scan("snapshots", file["snapshot"])
            .select("layout", "problem")
            .collect()
        )
        file["layouts"] = lines["layout"].drop_nulls().unique().sort().to_list()
        file["rows"] = lines["problem"].null_count()
        file["unreadable"] = int((~lines["problem"].is_in(NO_FEEDBACK)).sum())


def _log_inputs(context: Context, attempt: Attempt, files: list[FileEntry]) -> None:
    """Log each file's hash to MLflow or, for a source with many, one hash of them all."""
    for name, of_source in groupby(files, lambda file: file["source"]):
        hashes = [file["sha256"] for file in of_source]
        hashes = hashes if len(hashes) <= _MAX_INPUTS else [digest(hashes)]
        context.tracker.log_inputs(attempt.run_id, [(name, sha256) for sha256 in hashes])
