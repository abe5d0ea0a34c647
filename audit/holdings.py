"""Find the data versions, models and reports that some rows reached."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import polars as pl

from headwater.ledger.entries import Build
from headwater.progress import log
from headwater.storage.store import Namespace
from headwater.workspace.local import Workspace


@dataclass(frozen=True)
class Holding:
    """A build, and those of the rows that reached it."""

    build: Build
    rows: pl.DataFrame  # each row's `id`, and in `via` how it reached the build


def holdings(workspace: Workspace, ids: pl.Series) -> Iterator[Holding]:
    """Yield every build that these rows reached, oldest first, whether or not it is still stored.

    A deleted data version cannot be searched, so it is left out.
    """
    store, wanted = workspace.store, pl.col("id").is_in(ids.implode())

    @cache
    def search(namespace: Namespace, name: str) -> pl.DataFrame:
        table = store.scan(namespace, name)
        matches = _rows_and_votes(table, wanted) if namespace == "rows" else table.filter(wanted)
        return matches.collect()

    for build in reversed(list(workspace.ledger.history(Build))):
        frames = []
        if build.namespace == "rows" and store.has("rows", build.version):
            try:
                frames.append(search("rows", build.version))
            except (pl.exceptions.PolarsError, OSError):
                log.warning(f"{build.asset} {build.version[:12]} is damaged, and was not searched.")
        if "consumed" in build.tables:
            frames.append(search("tables", build.tables["consumed"]))
        if any(frame.height for frame in frames):
            yield Holding(build, pl.concat(frames, how="diagonal"))


def _rows_and_votes(rows: pl.LazyFrame, wanted: pl.Expr) -> pl.LazyFrame:
    """Select the wanted ids that a data version has as rows, or as votes merged into other rows."""
    merged = rows.select("votes", into="id").filter(pl.col("votes").list.len() > 1)
    votes = merged.explode("votes").unnest("votes").filter(wanted, pl.col("id") != pl.col("into"))
    as_rows = rows.filter(wanted).select("id", via=pl.lit("row"))
    return pl.concat([as_rows, votes.select("id", via=pl.lit("vote"))])
