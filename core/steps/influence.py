"""Build the table `consumed`, which lists every row that influenced a step's output."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from headwater.ledger.entries import Build
from headwater.lineage.restrictions import UNLEARNED
from headwater.steps.contract import Context

if TYPE_CHECKING:
    import polars as pl

    from headwater.records.examples import Example


def influence(context: Context, lessons: Iterable[Example], via: str = "trained") -> pl.DataFrame:
    """The table `consumed`: every row that had a say in these lessons."""
    origins = (lesson.origin for lesson in lessons)
    return influence_of(context, ((row, own.opening) for own in origins for row in own.voters), via)


def influence_of(context: Context, rows: Iterable[tuple[str, str]], via: str) -> pl.DataFrame:
    """The same, from each row's id and opening prompt."""
    import polars as pl

    entries = {(row, opening_key(context, opening), via) for row, opening in rows}
    schema = dict.fromkeys(["id", "opening", "via"], pl.String)
    return pl.DataFrame(sorted(entries), schema, orient="row")


def inherited(context: Context, checkpoint: Build, via: str | None = None) -> pl.DataFrame:
    """Whatever influenced a checkpoint also influences what is made with its help."""
    import polars as pl

    shaped_it = context.table(checkpoint, "consumed").filter(pl.col("via") != "measured")
    way = pl.when(via=UNLEARNED).then("via").otherwise(pl.lit(via or checkpoint.asset))
    return shaped_it.select("id", "opening", via=way).unique().sort("id", "via")


def opening_key(context: Context, opening: str) -> str:
    """Lets an evaluation avoid the prompts that a model trained on, without storing them."""
    return context.workspace.key.hash("opening", opening)


def every_input_row(context: Context, inputs: Iterable[str]) -> pl.DataFrame:
    """List the rows of these assets, their merged votes, and all that they consumed."""
    import polars as pl

    tables = [influence(context, [])]
    for build in map(context.current, inputs):
        if build.namespace == "rows":
            rows = context.rows(build).select("id", "votes").iter_rows(named=True)
            voters = (vote["id"] for row in rows for vote in [row, *(row["votes"] or ())])
            tables.append(influence_of(context, ((voter, "") for voter in voters), "studied"))
        if "consumed" in build.tables:
            consumed = context.table(build, "consumed")
            tables.append(consumed.select("id", "opening", via=pl.lit(build.asset)).unique())
    return pl.concat(tables)
