"""The filters that look beyond one row. They hold each row's signature, and only suspects' text."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from headwater.curation.filtering.contamination import find_contaminated
from headwater.curation.filtering.minhash import BANDS, candidates
from headwater.curation.filtering.near_duplicates import (
    find_leaks,
    find_near_duplicates,
    opening_keys,
    row_keys,
)
from headwater.curation.filtering.profile import lengths
from headwater.curation.filtering.shingles import Hashes
from headwater.curation.filtering.texts import plain_texts
from headwater.records.schema import DECISIONS, conform, opening_prompt

Band = Callable[[str], pl.Series]  # a column of `keys`, for every row
Fetch = Callable[[pl.DataFrame], pl.DataFrame]  # the rows behind some of the outline

_AT_ONCE = 100_000  # suspects, unless one group has more


def describe(questions: Sequence[str], seed: int, rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Each row's `outline` and `keys`. Neither depends on another row."""
    texts, openings = plain_texts(rows), rows.select(opening_prompt()).to_series()
    groups, keys = {}, dict[str, Hashes]()
    for name, (_, groups[name], bands) in {
        "row": row_keys(rows, texts),
        "opening": opening_keys(openings),
    }.items():
        keys |= {f"{name}_{at}": band for at, band in enumerate(bands.T)}
    hashes = [hashlib.sha256(f"{seed}:{own}".encode()).hexdigest()[:32] for own in openings]
    quoting = (
        find_contaminated(rows, questions) if questions and rows.height else rows["id"].clear()
    )
    outline = rows.select("id", "source", "kind", "label", "time", "copy_key").with_columns(
        *lengths(texts),
        *(pl.Series(f"{name}_group", own) for name, own in groups.items()),
        opening=pl.Series(hashes, dtype=pl.String),
        is_contaminated=pl.col("id").is_in(quoting.implode()),
    )
    return {"outline": outline, "keys": pl.DataFrame(keys)}


def compare_rows(
    outline: pl.DataFrame, band: Band, fetch: Fetch, similarity: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """What remains of the outline, and the decisions. Each filter sees only what the last one kept.

    The outline has each row's `split`, and its `place` in a band.
    """
    decisions = []

    def remove(found: pl.DataFrame, action: str, reason: str) -> pl.DataFrame:
        decisions.append(
            conform(found.with_columns(action=pl.lit(action), reason=pl.lit(reason)), DECISIONS)
        )
        return outline.join(found.select("id"), on="id", how="anti")

    def suspects(among: pl.DataFrame, name: str) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        bands = (band(f"{name}_{at}").gather(among["place"]).to_numpy() for at in range(BANDS))
        found = among[candidates(bands)]
        batch = pl.col(f"{name}_group") % (1 + found.height // _AT_ONCE)
        for _, own in found.group_by(batch.alias("batch")):
            yield own, fetch(own).drop("split").join(own.select("id", "split"), on="id")

    outline = remove(outline.filter("is_contaminated").select("id"), "dropped", "in_evaluation_set")
    # Before near-duplicates, so that a training row never gives way to a test row's copy of it.
    for own, rows in suspects(outline.unique(["split", "opening"]), "opening"):
        leaked = own.filter(pl.col("id").is_in(find_leaks(rows, similarity).implode()))
        found = outline.join(leaked, on=["split", "opening"], how="semi")
        outline = remove(found.select("id"), "dropped", "prompt_in_train")
    for _, rows in suspects(outline, "row"):
        outline = remove(find_near_duplicates(rows, similarity), "merged", "near_duplicate")
    return outline, pl.concat(decisions)


def with_splits(rows: pl.DataFrame, splits: pl.DataFrame) -> dict[str, pl.DataFrame]:
    return {"rows": rows.drop("split").join(splits, on="id")}
