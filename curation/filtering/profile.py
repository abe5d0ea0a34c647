"""Counts that describe a filtered version, for its checks. They hold no text."""

from collections.abc import Collection
from typing import Any

import polars as pl


def lengths(texts: pl.DataFrame) -> list[pl.Series]:
    return [
        texts[name].str.len_chars().alias(f"{name}_chars")
        for name in ("prompt", "chosen", "rejected")
    ]


def profile(
    raw: pl.DataFrame, kept: pl.DataFrame, decisions: pl.DataFrame, side_by_side: Collection[str]
) -> dict[str, Any]:
    """Of rows with their `lengths`. In `side_by_side` sources, either side may win."""
    lost = raw.join(decisions.filter(pl.col("reason") != "exact_duplicate"), on="id", how="semi")
    decided = kept.filter(pl.col("kind") == "pair", pl.col("label") != 0.5)
    lead = pl.col("chosen_chars").cast(pl.Int64) - pl.col("rejected_chars")
    ordered, unequal = (
        decided.filter(pl.col("source").is_in(list(side_by_side))),
        decided.filter(lead != 0),
    )

    def shares(part: pl.DataFrame, whole: pl.DataFrame) -> dict[str, list[int]]:
        counts = _counts(part, pl.col("source"))
        return {
            source: [counts.get(source, 0), n]
            for source, n in _counts(whole, pl.col("source")).items()
        }

    def magnitude(column: str) -> pl.Expr:  # in steps of a factor of four
        return (pl.col(f"{column}_chars") + 1).log(4).floor()

    return {
        "dropped": shares(lost, pl.concat(own.select("source") for own in (lost, kept))),
        "first_wins": shares(ordered.filter(pl.col("label") > 0.5), ordered),
        "longer_wins": shares(unequal.filter(lead > 0), unequal),
        "mix": {
            "sources": _counts(kept, pl.col("source")),
            "kinds": _counts(kept, pl.col("kind")),
            "prompt lengths": _counts(kept, magnitude("prompt")),
            "reply lengths": _counts(kept, magnitude("chosen")),
        },
    }


def _counts(rows: pl.DataFrame, value: pl.Expr) -> dict[str, int]:
    return dict(sorted(rows.select(value.cast(pl.String)).to_series().value_counts().iter_rows()))
