"""Stream the rows of any file. Its content tells its format; its name only breaks ties."""

import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from headwater.curation.intake.formats import json_text
from headwater.curation.intake.formats.parquet import read_parquet
from headwater.curation.intake.formats.tables import read_delimited, read_workbook
from headwater.curation.intake.formats.text import open_text, require_utf8
from headwater.curation.intake.formats.unpacking import DecompressionLimitError, open_bytes
from headwater.curation.intake.rows import Fields, IsHeader, Lazy, NumberedRow, UnreadableError
from headwater.errors import InputError

T = TypeVar("T")


def read_rows(
    path: Path,
    name: str,
    is_header: IsHeader,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Iterator[NumberedRow]:
    """Yield each row with its line number. `name` is what error messages call the file."""
    return json_text.parse_lines(read_lazily(path, name, is_header, encoding, sheet))


def read_strictly(
    path: Path, name: str, is_header: IsHeader, parse: Callable[[int, Fields], T], remedy: str
) -> Iterator[T]:
    """Yield `parse(line, row)` for each row. One unreadable row refuses the whole file."""
    for line, row in read_rows(path, name, is_header):
        try:
            if isinstance(row, UnreadableError):
                raise row
            yield parse(line, row)
        except UnreadableError as problem:
            raise InputError(f"{name}, line {line} is unreadable ({problem}). {remedy}") from None


def read_lazily(
    path: Path, name: str, is_header: IsHeader, encoding: str | None, sheet: str | None
) -> Iterator[Lazy]:
    """Yield rows as `read_rows` does, but leave JSON lines for a worker to parse."""
    try:
        with open_bytes(path) as stream:
            magic = stream.read(4)
        if magic == b"PAR1":
            yield from read_parquet(path, name)
        elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            yield from read_workbook(path, name, sheet, is_header)
        else:
            detected = json.detect_encoding(magic)  # UTF-8, -16 or -32, by the BOM or zero bytes
            if not encoding and detected == "utf-8":
                require_utf8(path, name)
            yield from _read_text(path, name, is_header, encoding or detected)
    except DecompressionLimitError as limit:
        remedy = "If it is genuine, save it as uncompressed JSON Lines or CSV."
        raise InputError(f"{name} unpacks to {limit}, which is the limit. {remedy}") from None
    except UnicodeError:
        raise InputError(f"{name} is not valid text in its encoding. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        if cause := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {name}: {cause}. Check the path.") from None
        fault = "is a damaged or unfinished compressed file"
        raise InputError(f"{name} {fault}. Copy it again.") from None


def _read_text(path: Path, name: str, is_header: IsHeader, encoding: str) -> Iterator[Lazy]:
    with open_text(path, encoding) as text:
        sample = text.read(2**20)
    if sample.count("\0", 0, 1000) > 4:
        raise InputError(
            f"{name} is not text, Parquet or Excel. Export it as one of those. If it is UTF-16"
            ' without a byte-order mark, set the source\'s encoding = "utf-16-le".'
        )
    lines = [line for line in sample.lstrip("\ufeff").split("\n", 50)[:50] if line.strip()]
    first_line = lines[0].strip() if lines else ""
    suffixes = set(Path(name.lower()).suffixes[-2:])
    spans_lines = first_line == "{" or first_line.endswith(("[", ","))
    object_per_line = len(lines) > 1 and not spans_lines and any(map(json_text.is_object, lines))
    named_as_lines = suffixes & {".jsonl", ".ndjson"} and first_line[:2] not in ("[", "[{", "{")
    looks_like_json = first_line.startswith(("{", "[")) and not suffixes & {".csv", ".tsv"}
    with open_text(path, encoding) as text:
        if object_per_line or named_as_lines:
            yield from json_text.read_json_lines(text, name)
        elif ".json" in suffixes or looks_like_json:
            yield from json_text.read_json(text, name)
        else:
            yield from read_delimited(text, sample, name, is_header)
