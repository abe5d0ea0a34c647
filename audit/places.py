"""Where some rows stand in the user's own files."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from headwater.audit.matching import erased_before
from headwater.ledger.entries import Build, Request
from headwater.lineage.restrictions import covered_by, readers_of_rows
from headwater.people.index import scan_index
from headwater.workspace.local import Workspace

_PLACE = ["source", "path", "line"]


def places_of(workspace: Workspace, requests: Sequence[Request]) -> list[dict[str, Any]]:
    """List each file that has lines under these requests, as it was when it was last read.

    A subject's lines are those that name them, and those of their rows that name nobody.
    """
    covered = covered_by(requests) & ~erased_before(workspace, requests)
    scans = list(_latest_entries(workspace))
    if not (scans and (entries := pl.concat(scans).filter(covered).collect()).height):
        return []
    keys = [key for request in requests if request.target == "subject" for key in request.keys]
    is_theirs = pl.col("pseudonym").is_in(keys).fill_null(False)
    # Of a row that is covered for another reason than their id, every line is listed.
    lines = _lines(entries.lazy()).filter(
        is_theirs | pl.col("pseudonym").is_null() | ~is_theirs.any().over("entry")
    )
    if entries["places"].is_not_null().any():  # a joined line may serve other people's rows too
        others = _lines(pl.concat(scans).filter(~covered_by(requests))).filter("is_joined")
        lines = lines.join(others, on=_PLACE, how="anti")
    files = lines.group_by("source", "path").agg(
        rows=pl.col("id").drop_nulls().n_unique(), lines=pl.col("line").unique()
    )
    listed = files.sort("source", "path").collect().to_dicts()
    return [file | {"lines": _ranges(file["lines"])} for file in listed]


def _latest_entries(workspace: Workspace) -> Iterable[pl.LazyFrame]:
    """Scan the entries of each file's last content. A line of an older one is now another's."""
    latest: dict[tuple[str, str], str] = {}
    scanned = set[tuple[str, ...]]()
    for build in readers_of_rows(workspace):
        hashes = _file_hashes(workspace, build)
        files = [
            file for file, hashed in hashes.items() if latest.setdefault(file, hashed) == hashed
        ]
        is_latest = pl.col("file").is_in([path for _, path in files])
        for table in filter(None, map(build.tables.get, ("index", "set_aside"))):
            if files and (scan := (table, *(path for _, path in files))) not in scanned:
                scanned.add(scan)
                yield scan_index(workspace.store, table).filter(is_latest)


def _file_hashes(workspace: Workspace, build: Build) -> dict[tuple[str, str], str]:
    """Identify the content of each file that a build read, by its asset and its path."""
    if build.asset == "raw":
        return {("raw", file["path"]): file["sha256"] for file in build.details["files"]}
    index, parameters = (
        workspace.store.scan("tables", build.tables["index"]),
        build.fingerprint.parameters,
    )
    content = str([parameters.get(name) for name in ("table_sha256", "tables", "corrections")])
    return {
        (build.asset, path): content for path in index.select("file").unique().collect()["file"]
    }


def _lines(entries: pl.LazyFrame) -> pl.LazyFrame:
    """Give each entry a row for every line that it was made from."""
    place = pl.col("places").struct
    return (
        entries.with_row_index("entry")
        .explode("places")
        .select(
            "entry",
            "id",
            "source",
            path=pl.coalesce(place.field("file"), "file"),
            line=pl.coalesce(place.field("line"), "line"),
            pseudonym=place.field("pseudonym"),
            is_joined=place.field("file").is_not_null(),
        )
    )


def _ranges(lines: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for line in sorted(lines):
        if runs and runs[-1][-1] == line - 1:
            runs[-1][1:] = [line]
        else:
            runs.append([line])
    return ", ".join("-".join(map(str, run)) for run in runs)
