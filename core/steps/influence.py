"""Build the `consumed` table, which lists every row that influenced a step's output.

Its columns are the row's `id`, the keyed hash of its `opening` prompt, and `via`: how it reached
the output, such as "trained", "measured" or the name of a model. Traces and erasure read it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from headwater.ledger.entries import Build
from headwater.lineage.restrictions import UNLEARNED
from headwater.steps.contract import Context

if TYPE_CHECKING:
    import polars as pl

    from headwater.records.examples import Example


def influence(context: Context, examples: Iterable[Example], via: str = "trained") -> pl.DataFrame:
    """Build `consumed` from examples, with every row that voted on one of them."""
    origins = (example.origin for example in examples)
    rows = ((row_id, origin.opening) for origin in origins for row_id in origin.voters)
    return influence_of(context, rows, via)


def influence_of(context: Context, rows: Iterable[tuple[str, str]], via: str) -> pl.DataFrame:
    """Build `consumed` from each row's id and opening prompt."""
    import polars as pl

    entries = {(row_id, opening_key(context, opening), via) for row_id, opening in rows}
    schema = dict.fromkeys(["id", "opening", "via"], pl.String)
    return pl.DataFrame(sorted(entries), schema, orient="row")


def influence_of_rows(context: Context, rows: pl.DataFrame) -> pl.DataFrame:
    """Build `consumed` for an output that was trained on these rows, and so on their votes."""
    from headwater.records.schema import opening_prompt

    records = rows.select("id", "votes", opening_prompt()).iter_rows(named=True)
    voters = ((v["id"], row["opening"]) for row in records for v in [row, *(row["votes"] or ())])
    return influence_of(context, voters, "trained")


def inherited(context: Context, checkpoint: Build, via: str | None = None) -> pl.DataFrame:
    """Build `consumed` for an output made with a checkpoint's help, from that checkpoint's."""
    import polars as pl

    rows = context.table(checkpoint, "consumed").filter(pl.col("via") != "measured")
    new_via = pl.when(via=UNLEARNED).then("via").otherwise(pl.lit(via or checkpoint.asset))
    return rows.select("id", "opening", via=new_via).unique(maintain_order=True)


def opening_key(context: Context, opening: str) -> str:
    """Hash an opening prompt, so that an evaluation can avoid it without its being stored."""
    return context.workspace.key.hash("opening", opening)


def every_input_row(context: Context, inputs: Iterable[str]) -> pl.DataFrame:
    """Build `consumed` from these assets' rows, their merged votes, and all they consumed."""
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
