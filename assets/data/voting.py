"""Combine the votes on each comparison, in the first chunk that holds one of them."""

from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl

from headwater.curation.corrections import Correction
from headwater.curation.relabelling import LabelDecision, Weights, comparisons, relabel_chunk
from headwater.records.chunks import Chunk, by_chunk, columns_of, gather
from headwater.steps.contract import Chunks
from headwater.steps.work import Work


def resolve_votes(
    work: Work,
    chunks: Sequence[Chunk],
    corrections: Mapping[str, Correction],
    label_decisions: Mapping[str, LabelDecision],
    weights: Weights | None,
) -> Chunks:
    """Give each comparison one label. Only the votes that move chunks are in memory at once."""
    keys = work.map("Finding votes", comparisons, chunks).table("keys")
    shared = (
        keys.filter(pl.len().over("key", "rest") > 1)
        .select("id", "chunk", home=pl.col("chunk").min().over("key", "rest"))
        .with_columns(leaves=pl.col("chunk") != pl.col("home"))
    )
    moving = shared.filter("leaves")
    joining = gather(chunks, moving).join(moving.select("id", chunk="home"), on="id")
    homes = columns_of(chunks, "id").update(moving.select("id", chunk="home"), on="id")
    corrected = homes.filter(pl.col("id").is_in(list(corrections)))
    result = (work.once() if label_decisions or weights else work).map(
        "Settling votes",
        partial(relabel_chunk, label_decisions, weights),
        chunks,
        by_chunk(shared.drop("home"), len(chunks)),
        by_chunk(joining, len(chunks)),
        ({row: corrections[row] for row in ids["id"]} for ids in by_chunk(corrected, len(chunks))),
    )
    metrics = {
        "contested": float(result.table("contested")["contested"].sum()),
        "unmatched_corrections": float(len(corrections) - corrected.height),
    }
    return Chunks(result.chunks, result.table("decisions"), metrics=metrics)
