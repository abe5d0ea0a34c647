"""Run the filters that compare rows. They hold every row's signature, but only suspects' text."""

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
from headwater.records.schema import DECISIONS, SCHEMA, conform, opening_prompt

Band = Callable[[str], pl.Series]  # a column of `keys`, for every row
Fetch = Callable[[pl.DataFrame], pl.DataFrame]  # the rows behind some of the outline

_BATCH_ROWS = 100_000  # suspects fetched at once, unless one group has more


def describe(questions: Sequence[str], seed: int, rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Compute each row's `outline` (its text-free facts) and MinHash `keys`, row by row."""
    texts, openings = plain_texts(rows), rows.select(opening_prompt()).to_series()
    signatures = {"row": row_keys(rows, texts), "opening": opening_keys(openings)}
    keys: dict[str, Hashes] = {}
    for name, (_, _, bands) in signatures.items():
        keys |= {f"{name}_{number}": band for number, band in enumerate(bands.T)}
    hashes = [hashlib.sha256(f"{seed}:{text}".encode()).hexdigest()[:32] for text in openings]
    quoting = rows["id"].clear()
    if questions and rows.height:
        quoting = find_contaminated(rows, questions)
    outline = rows.select("id", "source", "kind", "label", "time", "copy_key").with_columns(
        *lengths(texts),
        *(pl.Series(f"{name}_group", groups) for name, (_, groups, _) in signatures.items()),
        opening=pl.Series(hashes, dtype=pl.String),
        is_contaminated=pl.col("id").is_in(quoting.implode()),
    )
    return {"outline": outline, "keys": pl.DataFrame(keys)}


def compare_rows(
    outline: pl.DataFrame, band: Band, fetch: Fetch, similarity: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Drop contaminated, leaked and near-duplicate rows. Return the rest, and the decisions.

    Each filter sees only what the last one kept. The outline must have each row's `split`, and its
    index into a band in the column `place`.
    """
    decisions = []

    def remove(removed: pl.DataFrame, action: str, reason: str) -> pl.DataFrame:
        decided = removed.with_columns(action=pl.lit(action), reason=pl.lit(reason))
        decisions.append(conform(decided, DECISIONS))
        return outline.join(removed.select("id"), on="id", how="anti")

    def suspects(among: pl.DataFrame, name: str) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        bands = (band(f"{name}_{n}").gather(among["place"]).to_numpy() for n in range(BANDS))
        colliding = among[candidates(bands)]
        batch = pl.col(f"{name}_group") % (1 + colliding.height // _BATCH_ROWS)
        for _, group in colliding.group_by(batch.alias("batch")):
            yield group, fetch(group).drop("split").join(group.select("id", "split"), on="id")

    outline = remove(outline.filter("is_contaminated").select("id"), "dropped", "in_evaluation_set")
    # Before near-duplicates, so that a training row never gives way to a test row's copy of it.
    for prompts, rows in suspects(outline.unique(["split", "opening"]), "opening"):
        leaked = prompts.filter(pl.col("id").is_in(find_leaks(rows, similarity).implode()))
        leaked_rows = outline.join(leaked, on=["split", "opening"], how="semi")
        outline = remove(leaked_rows.select("id"), "dropped", "prompt_in_train")
    for _, rows in suspects(outline, "row"):
        outline = remove(find_near_duplicates(rows, similarity), "merged", "near_duplicate")
    return outline, pl.concat(decisions)


def with_splits(rows: pl.DataFrame, placed: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Keep the placed rows, each with its `split`, and with its poor `turns` as context only."""
    rows = rows.drop("split").join(placed, on="id").with_columns(kept=pl.lit(None, pl.String))
    masked = rows.filter(pl.col("turns").is_not_null())
    chats = [
        [
            message | {"weight": 0.0} if index in turns else message
            for index, message in enumerate(a)
        ]
        for a, turns in masked.select("a", "turns").iter_rows()
    ]
    masked = masked.with_columns(a=pl.Series(chats, dtype=SCHEMA["a"]))
    decisions = masked.select(
        "id", action=pl.lit("changed"), reason=pl.format("{}_masked", "reason")
    )
    rows = pl.concat([rows.filter(pl.col("turns").is_null()), masked])
    return {"rows": rows, "decisions": conform(decisions, DECISIONS)}
