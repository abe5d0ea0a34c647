"""What the store holds of some rows: the data versions, models and reports that they reached."""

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
    build: Build
    rows: pl.DataFrame  # each row's `id`, and the way `via` which it is there


def holdings(workspace: Workspace, ids: pl.Series) -> Iterator[Holding]:
    """Every build that these rows reached, oldest first, whether or not it is still stored.

    A data version that is gone cannot be asked, so it is left out.
    """
    store, wanted = workspace.store, pl.col("id").is_in(ids.implode())

    @cache
    def ask(namespace: Namespace, name: str) -> pl.DataFrame:
        found = store.scan(namespace, name)
        return (
            _rows_and_votes(found, wanted) if namespace == "rows" else found.filter(wanted)
        ).collect()

    for build in reversed(list(workspace.ledger.history(Build))):
        answers = []
        if build.namespace == "rows" and store.has("rows", build.version):
            try:
                answers.append(ask("rows", build.version))
            except (pl.exceptions.PolarsError, OSError):
                log.warning(f"{build.asset} {build.version[:12]} is damaged, and was not searched.")
        if "consumed" in build.tables:
            answers.append(ask("tables", build.tables["consumed"]))
        if any(answer.height for answer in answers):
            yield Holding(build, pl.concat(answers, how="diagonal"))


def _rows_and_votes(rows: pl.LazyFrame, wanted: pl.Expr) -> pl.LazyFrame:
    merged = rows.select("votes", into="id").filter(pl.col("votes").list.len() > 1)
    votes = merged.explode("votes").unnest("votes").filter(wanted, pl.col("id") != pl.col("into"))
    return pl.concat(
        [
            rows.filter(wanted).select("id", via=pl.lit("row")),
            votes.select("id", via=pl.lit("vote")),
        ]
    )
