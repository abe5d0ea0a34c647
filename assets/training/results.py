"""The result of training a shard, and how the results of all shards are combined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from headwater.ledger.entries import Build
from headwater.steps.contract import Attempt, Context
from headwater.steps.influence import inherited

if TYPE_CHECKING:
    import polars as pl

    from headwater.models.training import Report
    from headwater.models.weights import Tensors


@dataclass(frozen=True)
class TrainedShard:
    """The weights, metrics and lineage of one shard, trained from the base model on its rows."""

    tensors: Tensors | None  # None if it had nothing to learn from
    consumed: pl.DataFrame
    examples: int = 0
    tokens: int = 0
    losses: Sequence[float] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)  # a reason, by row
    changed: Mapping[str, str] = field(default_factory=dict)  # what a row lost, by row
    skipped_recipes: Mapping[int, str] = field(default_factory=dict)  # a reason, by position
    reused_tokens: int = 0  # those that an earlier run trained on
    folder: Path | None = None  # where it is cached


def weights_of(shards: Sequence[TrainedShard]) -> list[Tensors]:
    return [shard.tensors for shard in shards if shard.tensors is not None]


def curves(context: Context, attempt: Attempt, earlier: Sequence[TrainedShard]) -> Report:
    """Return a logger of training metrics to MLflow, whose steps follow the earlier shards'."""
    offset = sum(len(shard.losses) for shard in earlier)
    return lambda metrics, step: context.tracker.log_metrics(attempt.run_id, metrics, offset + step)


def account_for(
    context: Context,
    inputs: Sequence[str],
    rows: pl.DataFrame,
    shards: Sequence[TrainedShard],
    parent: Build | None = None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the table `consumed`, and the decisions on rows that were unused or changed."""
    import polars as pl

    direct = pl.concat(s.consumed.with_columns(shard=pl.lit(i)) for i, s in enumerate(shards))
    # In the order of arrival, so that next week's table shares its pieces with this one.
    direct = direct.join(rows.select("id").with_row_index(), on="id", how="left")
    direct = direct.sort("shard", "index", "id", "via").drop("index")
    is_vote = (pl.col("via") == "trained") & ~pl.col("id").is_in(rows["id"].implode())
    tables = [
        direct.with_columns(via=pl.when(is_vote).then(pl.lit("relabelled_by")).otherwise("via")),
        *(inherited(context, b) for b in map(context.current, inputs) if "consumed" in b.tables),
        *([inherited(context, parent, "parent")] if parent else []),
    ]
    consumed = pl.concat(tables, how="diagonal")
    left_out = {row: why for shard in shards for row, why in shard.left_out.items()}
    reason = pl.coalesce(
        pl.when(pl.col("split") != "train").then(pl.lit("held_out")),
        pl.col("id").replace_strict(left_out, default=None, return_dtype=pl.String),
        pl.lit("not_for_this_recipe"),
    )
    unused = rows.join(consumed.filter(via="trained"), on="id", how="anti", maintain_order="left")
    dropped = unused.select("id", reason=reason, action=pl.lit("dropped"))
    changes = {row: why for shard in shards for row, why in shard.changed.items()}
    change = pl.col("id").replace_strict(changes, default=None, return_dtype=pl.String)
    changed = rows.select("id", reason=change, action=pl.lit("changed")).drop_nulls("reason")
    return consumed, pl.concat([dropped, changed])


def summed(shards: Sequence[TrainedShard]) -> dict[str, float]:
    """Combine the shards' metrics: add up examples, tokens and steps, and average the rest."""
    values: dict[str, list[float]] = {}
    for shard in shards:
        metrics = dict(shard.metrics)
        if shard.losses:
            metrics |= {"first_loss": shard.losses[0], "last_loss": shard.losses[-1]}
        for name, value in metrics.items():
            values.setdefault(name, []).append(value)
    combined = {name: (sum if ".examples" in name else fmean)(values[name]) for name in values}
    return combined | {
        "examples": sum(shard.examples for shard in shards),
        "tokens": sum(shard.tokens for shard in shards),
        "steps": sum(len(shard.losses) for shard in shards),
    }
