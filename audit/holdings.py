"""What the store holds of some rows: the data versions, models and reports that they reached."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from headwater.ledger.entries import Build
from headwater.workspace import Workspace


@dataclass(frozen=True)
class Holding:
    build: Build
    rows: pl.DataFrame  # each row's `id`, and the way `via` which it is there


def holdings(workspace: Workspace, ids: pl.Series) -> Iterator[Holding]:
    """Every build that these rows reached, oldest first, whether or not it is still stored.

    A data version that is gone cannot be asked, so it is left out.
    """
    store, wanted = workspace.store, pl.col("id").is_in(ids.implode())
    answers: dict[str, pl.DataFrame] = {}
    for build in reversed(list(workspace.ledger.history(Build))):
        if build.shelf == "rows" and store.has("rows", build.version):
            name, found = build.version, _rows_and_votes(store.scan("rows", build.version), wanted)
        elif name := build.tables.get("consumed", ""):
            found = store.scan("tables", name).filter(wanted)
        else:
            continue
        if name not in answers:
            answers[name] = found.collect()
        if answers[name].height:
            yield Holding(build, answers[name])


def _rows_and_votes(rows: pl.LazyFrame, wanted: pl.Expr) -> pl.LazyFrame:
    merged = rows.select("votes", into="id").filter(pl.col("votes").list.len() > 1)
    votes = merged.explode("votes").unnest("votes").filter(wanted, pl.col("id") != pl.col("into"))
    return pl.concat(
        [
            rows.filter(wanted).select("id", via=pl.lit("row")),
            votes.select("id", via=pl.lit("vote")),
        ]
    )
