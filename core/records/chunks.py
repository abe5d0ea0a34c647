"""Read and write chunks: the Parquet files into which a large table is divided."""

import io
import os
import shutil
from collections.abc import Container, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from headwater.records.row_hashes import row_hashes
from headwater.records.schema import CONVERSATION, SCHEMA, conform, upgraded

HASHES = ".hashes"  # the suffix of a file with the hash of each row of the chunk beside it

_READERS = 4  # threads


@dataclass(frozen=True)
class Chunk:
    path: Path
    checksum: str

    def read(self, *columns: str) -> pl.DataFrame:
        """Read these columns, or all. One that an earlier format lacked is left out."""
        stored: Container[str] = (
            pl.scan_parquet(self.path, glob=False).collect_schema() if columns else {}
        )
        wanted = [name for name in columns if name in stored] or None
        return upgraded(pl.read_parquet(self.path, columns=wanted, glob=False))

    def content(self) -> bytes:
        return self.path.read_bytes()

    def hashes(self) -> bytes:
        """Return the rows' hashes. They are computed for format 1, which stored none."""
        path = self.path.with_suffix(HASHES)
        return path.read_bytes() if path.exists() else row_hashes(conform(self.read()))

    def link(self, target: Path) -> None:
        """Hard-link the chunk's files to `target`, or copy them. Stored files never change."""
        for source in filter(Path.exists, (self.path, self.path.with_suffix(HASHES))):
            try:
                os.link(source, target.with_suffix(source.suffix))
            except OSError:
                shutil.copyfile(source, target.with_suffix(source.suffix))


def as_parquet(frame: pl.DataFrame) -> bytes:
    frame.rechunk().write_parquet(buffer := io.BytesIO(), compression_level=1, statistics=False)
    return buffer.getvalue()


def concat_numbered(files: Sequence[Path], columns: Sequence[str]) -> pl.DataFrame:
    """Read these columns, or all, of Parquet files, with each row's file number in `chunk`."""
    frames = (pl.read_parquet(file, columns=list(columns) or None, glob=False) for file in files)
    return pl.concat(rows.with_columns(chunk=pl.lit(n, pl.Int32)) for n, rows in enumerate(frames))


def columns_of(chunks: Sequence[Chunk], *columns: str) -> pl.DataFrame:
    """Read these columns of every chunk, with each row's chunk number in `chunk`."""
    return concat_numbered([chunk.path for chunk in chunks], columns)


def outline_of(chunks: Sequence[Chunk], *columns: str) -> pl.DataFrame:
    """Read these columns, and the roles of each conversation's turns without their text."""
    import pyarrow.parquet as pq

    def read(chunk: Chunk) -> pl.DataFrame:
        with pq.ParquetFile(chunk.path) as file:
            leaves = (file.schema.column(index).path for index in range(len(file.schema)))
            in_turns = (leaf for leaf in leaves if leaf.partition(".")[0] in CONVERSATION)
            roles = [leaf for leaf in in_turns if leaf.endswith(".role")]
            return pl.DataFrame(file.read([*columns, *roles]))

    with ThreadPoolExecutor(_READERS) as pool:
        return pl.concat(pool.map(read, chunks))


def gather(chunks: Sequence[Chunk], wanted: pl.DataFrame) -> pl.DataFrame:
    """Read the rows that `wanted` lists by `id` and by chunk number in `chunk`."""

    def read(ids: pl.DataFrame) -> pl.DataFrame:
        rows = chunks[ids["chunk"][0]].read().join(ids, on="id", how="semi")
        # Copy them: a string refers to its read buffer, which would keep the chunk in memory.
        return pl.read_parquet(as_parquet(rows))

    per_chunk = wanted.sort("chunk", maintain_order=True).partition_by("chunk")
    with ThreadPoolExecutor(_READERS) as pool:
        return pl.concat([SCHEMA.to_frame(), *pool.map(read, per_chunk)])


def by_chunk(rows: pl.DataFrame, count: int) -> Iterable[pl.DataFrame]:
    """Split rows by `chunk` into `count` frames, each sorted by the first column."""
    frames = rows.partition_by("chunk", include_key=False, as_dict=True)
    empty = rows.drop("chunk").clear()
    return (frames.get((number,), empty).sort(rows.columns[0]) for number in range(count))
