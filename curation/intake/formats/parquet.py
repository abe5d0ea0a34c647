"""Read Parquet a few rows at a time, since a small file can repeat a long value in every row."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headwater.curation.intake.formats.unpacking import check_unpacked_size
from headwater.curation.intake.rows import MAX_ROW_CHARS, NumberedRow, as_row, too_long
from headwater.errors import InputError

_BATCH_ROWS = 16


def read_parquet(path: Path, name: str) -> Iterator[NumberedRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    packed, unpacked, next_row = path.stat().st_size, 0, 1
    try:
        with pq.ParquetFile(path) as file:
            check_unpacked_size(_declared_size(file.metadata), packed)
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                check_unpacked_size(unpacked := unpacked + batch.nbytes, packed)
                for index in range(len(batch)) if batch.nbytes > MAX_ROW_CHARS else ():
                    if batch.take([index]).nbytes > MAX_ROW_CHARS:
                        raise too_long(name, f"row {next_row + index}")
                yield from enumerate(map(as_row, batch.to_pylist()), start=next_row)
                next_row += len(batch)
    except (pa.ArrowException, OSError, ValueError, OverflowError):
        fault = "is a damaged or unfinished Parquet file"
        raise InputError(f"{name} {fault}. Export it again.") from None


def _declared_size(metadata: Any) -> int:
    """Return the unpacked size, counting at least a byte a value: repeated ones take no space."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    columns = (group.column(index) for group in groups for index in range(group.num_columns))
    return sum(max(column.total_uncompressed_size, column.num_values) for column in columns)
