"""Settle each comparison in the first piece that has a vote on it."""

from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl

from headwater.curation.corrections import Correction
from headwater.curation.relabelling import LabelDecision, Weights, comparisons, relabel_piece
from headwater.records.chunks import Chunk, by_chunk, columns_of, gather
from headwater.steps.contract import Chunks
from headwater.steps.work import Work


def settle(
    work: Work,
    pieces: Sequence[Chunk],
    corrections: Mapping[str, Correction],
    rulings: Mapping[str, LabelDecision],
    weights: Weights | None,
) -> Chunks:
    """Only the votes that change their piece are in memory at once."""
    keys = work.map("Finding votes", comparisons, pieces).table("keys")
    shared = (
        keys.filter(pl.len().over("key", "rest") > 1)
        .select("id", "piece", home=pl.col("piece").min().over("key", "rest"))
        .with_columns(leaves=pl.col("piece") != pl.col("home"))
    )
    moving = shared.filter("leaves")
    joining = gather(pieces, moving).join(moving.select("id", piece="home"), on="id")
    homes = columns_of(pieces, "id").update(moving.select("id", piece="home"), on="id")
    corrected = homes.filter(pl.col("id").is_in(list(corrections)))
    done = (work.once() if rulings or weights else work).map(
        "Settling votes",
        partial(relabel_piece, rulings, weights),
        pieces,
        by_chunk(shared.drop("home"), len(pieces)),
        by_chunk(joining, len(pieces)),
        ({row: corrections[row] for row in own["id"]} for own in by_chunk(corrected, len(pieces))),
    )
    metrics = {
        "contested": float(done.table("contested")["contested"].sum()),
        "unmatched_corrections": float(len(corrections) - corrected.height),
    }
    return Chunks(done.chunks, done.table("decisions"), metrics=metrics)
