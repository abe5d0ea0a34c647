"""Counts that describe a filtered version, for its checks. They hold no text."""

from collections.abc import Collection
from typing import Any

import polars as pl


def lengths(texts: pl.DataFrame) -> list[pl.Series]:
    parts = ("prompt", "chosen", "rejected")
    return [texts[part].str.len_chars().alias(f"{part}_chars") for part in parts]


def profile(
    raw: pl.DataFrame,
    kept: pl.DataFrame,
    decisions: pl.DataFrame,
    comparison_metrics: Collection[str],
) -> dict[str, Any]:
    """Count drops and label biases. The rows must have their `lengths`.

    Position bias is counted only in `comparison_metrics` sources, where either side may win.
    """
    lost = raw.join(decisions.filter(pl.col("reason") != "exact_duplicate"), on="id", how="semi")
    decided = kept.filter(pl.col("kind") == "pair", pl.col("label") != 0.5)
    lead = pl.col("chosen_chars").cast(pl.Int64) - pl.col("rejected_chars")
    ordered = decided.filter(pl.col("source").is_in(list(comparison_metrics)))
    unequal = decided.filter(lead != 0)

    def shares(part: pl.DataFrame, whole: pl.DataFrame) -> dict[str, list[int]]:
        counts, totals = _counts(part, pl.col("source")), _counts(whole, pl.col("source"))
        return {source: [counts.get(source, 0), total] for source, total in totals.items()}

    return {
        "dropped": shares(lost, pl.concat(rows.select("source") for rows in (lost, kept))),
        "first_wins": shares(ordered.filter(pl.col("label") > 0.5), ordered),
        "longer_wins": shares(unequal.filter(lead > 0), unequal),
    }


def _counts(rows: pl.DataFrame, value: pl.Expr) -> dict[str, int]:
    return dict(sorted(rows.select(value.cast(pl.String)).to_series().value_counts().iter_rows()))
