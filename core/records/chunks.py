"""A large table is stored as several Parquet files, and is worked on one such piece at a time."""

import io
import os
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from headwater.records.row_hashes import row_hashes
from headwater.records.schema import CONVERSATION, SCHEMA, conform

HASHES = ".hashes"  # the suffix of a file with the hash of each row of the piece beside it

_READERS = 4  # threads


@dataclass(frozen=True)
class Chunk:
    path: Path
    checksum: str

    def read(self, *columns: str) -> pl.DataFrame:
        return pl.read_parquet(self.path, columns=list(columns) or None, glob=False)

    def hashes(self) -> bytes:
        """A version from format 1 has no file of them."""
        path = self.path.with_suffix(HASHES)
        return path.read_bytes() if path.exists() else row_hashes(conform(self.read()))

    def link(self, target: Path) -> None:
        """Objects never change, so several may share a file."""
        for source in filter(Path.exists, (self.path, self.path.with_suffix(HASHES))):
            try:
                os.link(source, target.with_suffix(source.suffix))
            except OSError:
                shutil.copyfile(source, target.with_suffix(source.suffix))


def as_parquet(frame: pl.DataFrame) -> bytes:
    frame.rechunk().write_parquet(buffer := io.BytesIO(), compression_level=1, statistics=False)
    return buffer.getvalue()


def columns_of(pieces: Sequence[Chunk], *columns: str) -> pl.DataFrame:
    """With the number of each row's `piece`."""
    each = (
        own.read(*columns).with_columns(piece=pl.lit(at, pl.Int32)) for at, own in enumerate(pieces)
    )
    return pl.concat(each)


def outline_of(pieces: Sequence[Chunk], *columns: str) -> pl.DataFrame:
    """These columns, and the conversation with its roles alone. No text is read."""
    import pyarrow.parquet as pq

    def read(piece: Chunk) -> pl.DataFrame:
        with pq.ParquetFile(piece.path) as file:
            leaves = (file.schema.column(at).path for at in range(len(file.schema)))
            roles = [
                own
                for own in leaves
                if own.partition(".")[0] in CONVERSATION and own.endswith(".role")
            ]
            return pl.DataFrame(file.read([*columns, *roles]))

    with ThreadPoolExecutor(_READERS) as pool:
        return pl.concat(pool.map(read, pieces))


def gather(pieces: Sequence[Chunk], wanted: pl.DataFrame) -> pl.DataFrame:
    """The rows with these values of `id`, which are in these of `piece`."""

    def found(at: tuple[Any, ...], own: pl.DataFrame) -> pl.DataFrame:
        # A text refers to the buffer that it was read into, which would keep the piece in memory.
        return pl.read_parquet(as_parquet(pieces[at[0]].read().join(own, on="id", how="semi")))

    each = dict(sorted(wanted.partition_by("piece", as_dict=True).items()))
    with ThreadPoolExecutor(_READERS) as pool:
        return pl.concat([SCHEMA.to_frame(), *pool.map(found, each, each.values())])


def by_chunk(rows: pl.DataFrame, count: int) -> Iterable[pl.DataFrame]:
    """A frame for each of so many pieces, in an order that depends on its content alone."""
    found = rows.partition_by("piece", include_key=False, as_dict=True)
    return (
        found.get((at,), rows.drop("piece").clear()).sort(rows.columns[0]) for at in range(count)
    )
