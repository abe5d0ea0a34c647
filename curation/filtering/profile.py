"""Counts that describe a filtered version, for its checks. They hold no text."""

from collections.abc import Collection
from typing import Any

import polars as pl

from headwater.curation.filtering.texts import plain_texts


def profile(
    raw: pl.DataFrame, kept: pl.DataFrame, decisions: pl.DataFrame, side_by_side: Collection[str]
) -> dict[str, Any]:
    """`side_by_side` names the sources in which a reply's position says nothing of its label."""
    lost = raw.join(decisions.filter(pl.col("reason") != "exact_duplicate"), on="id", how="semi")
    rows = kept.select("id", "source", "kind", "label").join(plain_texts(kept), on="id")
    decided = rows.filter(pl.col("kind") == "pair", pl.col("label") != 0.5)
    lead = pl.col("chosen").str.len_chars().cast(pl.Int64) - pl.col("rejected").str.len_chars()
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
        return (pl.col(column).str.len_chars() + 1).log(4).floor()

    return {
        "dropped": shares(lost, pl.concat([lost, kept])),
        "first_wins": shares(ordered.filter(pl.col("label") > 0.5), ordered),
        "longer_wins": shares(unequal.filter(lead > 0), unequal),
        "mix": {
            "sources": _counts(rows, pl.col("source")),
            "kinds": _counts(rows, pl.col("kind")),
            "prompt lengths": _counts(rows, magnitude("prompt")),
            "reply lengths": _counts(rows, magnitude("chosen")),
        },
    }


def _counts(rows: pl.DataFrame, value: pl.Expr) -> dict[str, int]:
    return dict(sorted(rows.select(value.cast(pl.String)).to_series().value_counts().iter_rows()))
