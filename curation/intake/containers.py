"""Stream the objects in a file, one at a time. The file's first bytes tell its kind."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from headwater.errors import InputError

MAX_ROW_BYTES = 16 * 2**20
MAX_NESTING = 64

_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


class UnreadableError(Exception):
    """One row cannot be used. The message is a reason code, never the row's text."""


Item = tuple[int, dict[str, Any] | UnreadableError]  # with its line or row number, from 1


def read_objects(path: Path, name: str) -> Iterator[Item]:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            yield from _parquet(path, name)
        else:
            with gzip.open(path) if magic[:2] == b"\x1f\x8b" else path.open("rb") as stream:
                yield from _json_lines(cast(IO[bytes], stream), name)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError(f"{name} is a damaged or unfinished gzip file. Copy it again.") from None
    except UnicodeError:
        raise InputError(f"{name} is not valid text in its encoding. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the file.") from None


def _json_lines(stream: IO[bytes], name: str) -> Iterator[Item]:
    head = stream.read(4)
    stream.seek(0)
    encoding = next((encoding for bom, encoding in _BOMS if head.startswith(bom)), "utf-8")
    # Undecodable bytes become lone surrogates, which cost their own line and not the whole file.
    text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_BYTES + 1), ""), start=1):
        if len(line) > MAX_ROW_BYTES:
            raise InputError(
                f"{name}, line {number} is longer than the limit of {MAX_ROW_BYTES >> 20} MiB."
                " Write one JSON object per line, or remove that line."
            )
        if line := line.removeprefix("\ufeff").strip():
            try:
                yield number, _checked(json.loads(line))
            except RecursionError:
                yield number, UnreadableError("too_deeply_nested")
            except ValueError:
                yield number, UnreadableError("invalid_json")


def _parquet(path: Path, name: str) -> Iterator[Item]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
            yield from enumerate(map(_checked, rows), start=1)
    except (pa.ArrowException, OSError, ValueError, OverflowError):
        raise InputError(
            f"{name} is a damaged or unfinished Parquet file. Export it again."
        ) from None


def _checked(value: Any) -> dict[str, Any] | UnreadableError:
    if not isinstance(value, dict):
        return UnreadableError("not_an_object")
    level = [value]
    for _ in range(MAX_NESTING):
        children = (c for v in level for c in (v.values() if isinstance(v, dict) else v))
        if not (level := [child for child in children if isinstance(child, dict | list)]):  # type: ignore[misc]
            return value
    return UnreadableError("too_deeply_nested")
