"""A file's pairs, as the pipeline reads and orders them, before any filtering."""

from pathlib import Path

import polars as pl

from headwater.curation.intake.assembly import assemble
from headwater.curation.intake.snapshot import read_snapshot
from headwater.hashing import Key
from headwater.records import Pair, ranked_pairs
from headwater.settings.schema import Source


def read_pairs(path: Path) -> list[Pair]:
    source, key = Source(path=[str(path)]), Key(b"benchmark")
    snapshot = read_snapshot(path, path.name, source, key)
    rows = assemble([("file", path.name, snapshot)], {"file": source}, key).rows
    return ranked_pairs(rows.with_columns(split=pl.lit("train")), "train", seed=0)
