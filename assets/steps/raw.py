from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.checks.sources import NO_FEEDBACK, NOTHING_SET_ASIDE, READABLE, check_readable
from headwater.checks.suites import check_rows, data_checks
from headwater.curation.intake.files import find_files, was_rotated_away
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build, Verdict
from headwater.progress import log
from headwater.settings.schema import Source
from headwater.steps.code import code_version
from headwater.steps.contract import Attempt, Context, Rows, Step

if TYPE_CHECKING:
    import polars as pl

_TERMS = {"licence", "legal_basis", "purpose", "retention_days"}


class Raw(Step):
    """Every source in one record schema, with its people and its declared terms.

    An unreadable line is recorded by file, line and reason. An edited file replaces its rows, and
    a file that was rotated away keeps them.
    """

    name = "raw"
    group = "data"
    kinds = frozenset({"polars", "parquet"})
    checks = (READABLE, NOTHING_SET_ASIDE, *data_checks("raw"))
    stateful = True

    def prepare(self, context: Context) -> None:
        if not context.settings.sources:
            raise InputError(
                "The project has no sources. Declare one with `headwater add FILE --name NAME`."
            )
        for name, source in context.settings.sources.items():
            if not find_files(context.workspace.folder, source, download=True) and not _rotated(
                context, name
            ):
                raise InputError(
                    f"The source {name} has no files: nothing matches {', '.join(source.path)}."
                    f" Correct sources.{name}.path."
                )

    def parameters(self, context: Context) -> dict[str, Any]:
        sources = context.settings.sources
        return {
            "sources": {name: s.model_dump(exclude={"withdrawn"}) for name, s in sources.items()},
            "files": {name: digest(_hashes(context, name)) for name in sources},
        }

    def compute(self, context: Context, attempt: Attempt) -> Rows:
        from headwater.curation.intake.assembly import assemble

        files: list[dict[str, Any]] = []
        for name in context.settings.sources:
            found = find_files(context.workspace.folder, context.settings.sources[name])
            present = [_read(context, name, *file) for file in found.items()]
            renamed = {file["content"] for file in present}
            rotated = [file for file in _rotated(context, name) if file["content"] not in renamed]
            if rotated:
                log.info(
                    f"raw: keeping the rows of {len(rotated)} file(s) that {name} no longer has"
                )
            files += present + rotated
        for file in files:
            context.tracker.log_input(attempt.run_id, file["source"], file["sha256"])
        store = context.workspace.store
        snapshots = [
            (f["source"], f["path"], store.read_frame("snapshots", f["snapshot"])) for f in files
        ]
        output = assemble(snapshots, context.settings.sources, context.workspace.key)
        output.details["files"] = files
        for name in context.settings.sources:
            layouts = {layout for f in files if f["source"] == name for layout in f["layouts"]}
            log.info(f"raw: {name} is read as {', '.join(sorted(layouts)) or 'no known layout'}")
        return output

    def check(self, context: Context, build: Build) -> list[Verdict]:
        thresholds = context.settings.checks
        set_aside = context.table(build, "decisions").to_dicts()
        readable = check_readable(
            build.details["files"], set_aside, thresholds.max_unreadable_share
        )
        verdicts = check_rows(self.name, context.rows(build), thresholds)
        empty = build.counts is not None and not build.counts.rows
        return readable + [v.model_copy(update={"blames_input": empty}) for v in verdicts]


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


def _rotated(context: Context, name: str) -> list[dict[str, Any]]:
    last, source = context.workspace.ledger.current("raw"), context.settings.sources[name]
    return [
        file
        for file in (last.details["files"] if last else [])
        if file["source"] == name
        and was_rotated_away(context.workspace.folder, source, file["path"])
    ]


def _read(context: Context, name: str, path: str, file: Path) -> dict[str, Any]:
    """Describe a file's snapshot, reading the file only if there is none for these bytes."""
    from headwater.curation.intake.snapshot import read_snapshot

    workspace, source = context.workspace, context.settings.sources[name]
    reading = source.model_dump(exclude={"path", "withdrawn", *_TERMS})
    sha256 = _sha256(context, file)
    snapshot = digest(
        [sha256, _joined(context, source), reading, code_version(read_snapshot.__module__)]
    )
    if not workspace.store.is_intact("snapshots", snapshot):
        lines = read_snapshot(file, path, source, workspace.key, workspace.folder)
        if _sha256(context, file) != sha256:
            raise InputError(
                f"{path} changed while it was being read. Run again once it is complete."
            )
        workspace.store.put_frame("snapshots", snapshot, lines)
    described = _describe(workspace.store.read_frame("snapshots", snapshot))
    return {"source": name, "path": path, "sha256": sha256, "snapshot": snapshot} | described


def _describe(lines: pl.DataFrame) -> dict[str, Any]:
    ids = lines["id"].drop_nulls()
    return {
        "content": digest(ids.sort().to_list()),  # the same after renaming or compressing
        "layouts": lines["layout"].drop_nulls().unique().sort().to_list(),
        "rows": len(ids),
        "unreadable": int((~lines["problem"].is_in(NO_FEEDBACK)).sum()),
    }
