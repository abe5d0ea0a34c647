"""Read a file's or a folder's rows as the pipeline reads them, before any filtering."""

from pathlib import Path

import polars as pl

from headwater.curation.intake.assembly import assemble
from headwater.curation.intake.files import find_files
from headwater.curation.intake.snapshot import read_snapshot
from headwater.hashing import Key
from headwater.records.examples import Pair, ranked_pairs
from headwater.records.schema import conform
from headwater.settings.sources import Source


def read_rows(path: Path, **settings) -> pl.DataFrame:
    source, key = Source(path=[str(path.absolute())], **settings), Key(b"benchmark")
    files = find_files(Path.cwd(), source)
    snapshots = [
        ("s", name, read_snapshot(file, name, source, key)) for name, file in files.items()
    ]
    return conform(assemble(snapshots, {"s": source}, key).rows).with_columns(split=pl.lit("train"))


def read_pairs(path: Path, **settings) -> list[Pair]:
    return ranked_pairs(read_rows(path, **settings), "train", seed=0)
