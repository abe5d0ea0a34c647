"""Stream the rows of any file. Its content tells its kind; its name only breaks ties."""

import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from headwater.curation.intake.containers.json_text import is_object, read_json, read_json_lines
from headwater.curation.intake.containers.tables import read_delimited, read_workbook
from headwater.curation.intake.containers.text import detect_encoding, open_bytes, open_text
from headwater.curation.intake.rows import IsHeader, Item, as_row
from headwater.errors import InputError


def read_rows(
    path: Path,
    name: str,
    is_header: IsHeader,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Iterator[Item]:
    """`is_header` picks a table's header from its first rows, given their cells as field names."""
    try:
        with open_bytes(path) as stream:
            magic = stream.read(4)
        if magic == b"PAR1":
            yield from _parquet(path, name)
        elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            yield from read_workbook(path, name, sheet, is_header)
        else:
            yield from _text(path, name, is_header, encoding or detect_encoding(path, name))
    except UnicodeError:
        raise InputError(f"{name} is not valid text in its encoding. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        if cause := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {name}: {cause}. Check the path.") from None
        raise InputError(
            f"{name} is a damaged or unfinished compressed file. Copy it again."
        ) from None


def _text(path: Path, name: str, is_header: IsHeader, encoding: str) -> Iterator[Item]:
    reopen = partial(open_text, path, encoding)
    with reopen() as text:
        sample = text.read(2**20)
    if sample.count("\0", 0, 1000) > 4:
        raise InputError(f"{name} is not text, Parquet or Excel. Export it as one of those.")
    lines = [line for line in sample.lstrip("\ufeff").split("\n", 50)[:50] if line.strip()]
    opening, suffixes = lines[0].strip() if lines else "", Path(name.lower()).suffixes[-2:]
    one_per_line = (
        len(lines) > 1
        and any(map(is_object, lines))
        and not opening.endswith(("[", ","))
        and opening != "{"
    )
    if one_per_line or (
        {".jsonl", ".ndjson"} & set(suffixes) and opening[:2] not in ("[", "[{", "{")
    ):
        read = read_json_lines
    elif ".json" in suffixes or (
        opening.startswith(("{", "[")) and not {".csv", ".tsv"} & set(suffixes)
    ):
        read = read_json
    else:
        yield from read_delimited(reopen, name, is_header)
        return
    with reopen() as text:
        yield from read(text, name)


def _parquet(path: Path, name: str) -> Iterator[Item]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
            yield from enumerate(map(as_row, rows), start=1)
    except (pa.ArrowException, OSError, ValueError, OverflowError):
        raise InputError(
            f"{name} is a damaged or unfinished Parquet file. Export it again."
        ) from None
