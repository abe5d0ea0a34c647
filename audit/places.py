"""Find the lines of the user's source files that requests cover."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from headwater.audit import Json
from headwater.audit.matching import erased_before
from headwater.ledger.entries import Build, Request
from headwater.lineage.restrictions import covered_by, readers_of_rows
from headwater.people.index import scan_index
from headwater.workspace.local import Workspace

_LOCATION = ["source", "path", "line"]


def places_of(workspace: Workspace, requests: Sequence[Request]) -> list[Json]:
    """List each file that has lines under these requests, as it was when it was last read.

    A subject's lines are those that name them, and those of their rows that name nobody.
    """
    covered = covered_by(requests) & ~erased_before(workspace, requests)
    scans = list(_latest_entries(workspace))
    entries = pl.concat(scans).filter(covered).collect() if scans else pl.DataFrame()
    if entries.is_empty():
        return []
    keys = [key for request in requests if request.target == "subject" for key in request.keys]
    is_subject = pl.col("pseudonym").is_in(keys).fill_null(False)
    # If a row is covered for another reason than a subject's id, all its lines are listed.
    is_listed = is_subject | pl.col("pseudonym").is_null() | ~is_subject.any().over("entry")
    lines = _lines(entries.lazy()).filter(is_listed)
    if entries["places"].is_not_null().any():  # a joined line may serve other people's rows too
        others = _lines(pl.concat(scans).filter(~covered_by(requests))).filter("is_joined")
        lines = lines.join(others, on=_LOCATION, how="anti")
    files = lines.group_by("source", "path").agg(
        rows=pl.col("id").drop_nulls().n_unique(),
        lines=pl.col("line").unique(),
        keys=pl.col("key").drop_nulls().unique().sort(),
    )
    listed = files.sort("source", "path").collect().to_dicts()
    return [_describe(workspace, **file) for file in listed]


def _describe(workspace: Workspace, lines: list[int], keys: list[str], **file: Any) -> Json:
    """Name a file's lines or, for a query, its table and the rows' keys."""
    for raw in workspace.ledger.history(Build, "raw"):
        source = raw.fingerprint.parameters["sources"].get(file["source"], {})
        if source.get("query") and file["path"].startswith(f"{source['path'][0]}#"):
            table = file["path"].removeprefix(f"{source['path'][0]}#")
            key_field = ", ".join(source["key_field"]) or "trace_id"
            return file | {"lines": "", "table": table, "key_field": key_field, "keys": keys}
    return file | {"lines": _ranges(lines)}


def _latest_entries(workspace: Workspace) -> Iterable[pl.LazyFrame]:
    """Scan the index entries of each file's latest content. Older line numbers no longer apply."""
    latest: dict[tuple[str, str], str] = {}
    scanned = set[tuple[str, ...]]()
    for build in readers_of_rows(workspace):
        hashes = _file_hashes(workspace, build)
        latest = hashes | latest  # the builds come newest first
        paths = [path for asset, path in hashes if hashes[asset, path] == latest[asset, path]]
        for table in filter(None, map(build.tables.get, ("index", "set_aside"))):
            if paths and (table, *paths) not in scanned:
                scanned.add((table, *paths))
                yield scan_index(workspace.store, table).filter(pl.col("file").is_in(paths))


def _file_hashes(workspace: Workspace, build: Build) -> dict[tuple[str, str], str]:
    """Identify the content of each file that a build read, by its asset and its path."""
    if build.asset == "raw":
        return {("raw", file["path"]): file["sha256"] for file in build.details["files"]}
    files = workspace.store.scan("tables", build.tables["index"]).select("file").unique().collect()
    parameters = build.fingerprint.parameters
    content = str([parameters.get(name) for name in ("table_sha256", "tables", "corrections")])
    return {(build.asset, path): content for path in files["file"]}


def _lines(entries: pl.LazyFrame) -> pl.LazyFrame:
    """Give each entry a row for every line that it was made from."""
    lines, origin = entries.with_row_index("entry").explode("places"), pl.col("places").struct
    return lines.select(
        pl.col("entry", "id", "source", "key"),
        path=pl.coalesce(origin.field("file"), "file"),
        line=pl.coalesce(origin.field("line"), "line"),
        pseudonym=origin.field("pseudonym"),
        is_joined=origin.field("file").is_not_null(),
    )


def _ranges(lines: Iterable[int]) -> str:
    """Format line numbers as ranges, such as "1-3, 7"."""
    runs: list[list[int]] = []
    for line in sorted(lines):
        if runs and runs[-1][-1] == line - 1:
            runs[-1][1:] = [line]
        else:
            runs.append([line])
    return ", ".join("-".join(map(str, run)) for run in runs)
