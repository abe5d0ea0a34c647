"""Join the snapshots of tiny files into chunks, since every chunk has a cost in each stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from headwater.assets.data.source_files import FileEntry
from headwater.audit.readings import FIELDS_FILE
from headwater.hashing import digest
from headwater.records.chunks import Chunk, as_parquet
from headwater.steps.contract import Context

_FILES = 256  # in a bundle, on average


@dataclass(frozen=True)
class Bundle(Chunk):
    """Several chunks, read as one. The column `member` numbers the chunk that a line is from."""

    members: Sequence[Chunk]

    def read(self, *columns: str) -> pl.DataFrame:
        paths = [str(chunk.path) for chunk in self.members]
        lines = pl.scan_parquet(paths, glob=False, include_file_paths="member")
        lines = lines.select(*columns, "member") if columns else lines
        return lines.with_columns(pl.col("member").cast(pl.Enum(paths)).to_physical()).collect()

    def content(self) -> bytes:
        return as_parquet(self.read())


def chunks_of(context: Context, files: Sequence[FileEntry]) -> Iterator[tuple[Chunk, list[int]]]:
    """Yield the files' chunks in order, each with the indices of the files that it holds.

    A file's name decides whether it starts a bundle, so a new file changes no other bundle.
    """
    store, max_rows = context.workspace.store, context.settings.compute.piece_rows // _FILES
    members: dict[Chunk, int] = {}
    source = None  # of the bundle that a tiny file may join
    for index, file in enumerate(files):
        for chunk in store.chunks("snapshots", file["snapshot"]):
            is_current_format = chunk.path.with_name(FIELDS_FILE).exists()
            is_tiny = is_current_format and 0 < file["rows"] <= max_rows
            joins = is_tiny and file["source"] == source and chunk not in members
            if members and not (joins and int(digest(file["path"]), 16) % _FILES):
                yield _joined(members)
                members = {}
            members[chunk], source = index, file["source"] if is_tiny else None
    if members:
        yield _joined(members)


def _joined(members: dict[Chunk, int]) -> tuple[Chunk, list[int]]:
    first, *others = chunks = list(members)
    bundle = Bundle(first.path, digest([chunk.checksum for chunk in chunks]), chunks)
    return bundle if others else first, list(members.values())
