"""Parquet, a few rows at a time: a small file can repeat a long value in every one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headwater.curation.intake.formats.json_text import too_long
from headwater.curation.intake.formats.unpacking import require_credible
from headwater.curation.intake.rows import MAX_ROW_CHARS, Item, as_row
from headwater.errors import InputError

_BATCH = 16  # rows


def read_parquet(path: Path, name: str) -> Iterator[Item]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    packed, unpacked, done = path.stat().st_size, 0, 0
    try:
        with pq.ParquetFile(path) as file:
            require_credible(_declared_size(file.metadata), packed)
            for batch in file.iter_batches(_BATCH, use_threads=False):
                require_credible(unpacked := unpacked + batch.nbytes, packed)
                for at in range(len(batch)) if batch.nbytes > MAX_ROW_CHARS else ():
                    if batch.take([at]).nbytes > MAX_ROW_CHARS:
                        raise too_long(name, f"row {done + at + 1}")
                yield from enumerate(map(as_row, batch.to_pylist()), start=done + 1)
                done += len(batch)
    except (pa.ArrowException, OSError, ValueError, OverflowError):
        raise InputError(
            f"{name} is a damaged or unfinished Parquet file. Export it again."
        ) from None


def _declared_size(metadata: Any) -> int:
    """A run of equal values takes no room in the file, so each counts as a byte at least."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    columns = (group.column(at) for group in groups for at in range(group.num_columns))
    return sum(max(own.total_uncompressed_size, own.num_values) for own in columns)
