"""Stream the rows of any file. Its content tells its kind; its name only breaks ties."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from headwater.curation.intake.formats.json_text import (
    is_object,
    parsed,
    read_json,
    read_json_lines,
)
from headwater.curation.intake.formats.parquet import read_parquet
from headwater.curation.intake.formats.tables import read_delimited, read_workbook
from headwater.curation.intake.formats.text import detect_encoding, open_text
from headwater.curation.intake.formats.unpacking import DecompressionLimitError, open_bytes
from headwater.curation.intake.rows import IsHeader, Item, Lazy
from headwater.errors import InputError


def read_rows(
    path: Path,
    name: str,
    is_header: IsHeader,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Iterator[Item]:
    """`is_header` picks a table's header from its first rows, given their cells as field names."""
    return parsed(read_lazily(path, name, is_header, encoding, sheet))


def read_lazily(
    path: Path, name: str, is_header: IsHeader, encoding: str | None, sheet: str | None
) -> Iterator[Lazy]:
    try:
        with open_bytes(path) as stream:
            magic = stream.read(4)
        if magic == b"PAR1":
            yield from read_parquet(path, name)
        elif magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            yield from read_workbook(path, name, sheet, is_header)
        else:
            yield from _text(path, name, is_header, encoding or detect_encoding(path, name))
    except DecompressionLimitError as error:
        raise InputError(
            f"{name} {error}, which is the limit. If it is genuine, save it as uncompressed JSON"
            " Lines or CSV."
        ) from None
    except UnicodeError:
        raise InputError(f"{name} is not valid text in its encoding. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        if cause := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {name}: {cause}. Check the path.") from None
        raise InputError(
            f"{name} is a damaged or unfinished compressed file. Copy it again."
        ) from None


def _text(path: Path, name: str, is_header: IsHeader, encoding: str) -> Iterator[Lazy]:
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
        read: Callable[[IO[str], str], Iterator[Lazy]] = read_json_lines
    elif ".json" in suffixes or (
        opening.startswith(("{", "[")) and not {".csv", ".tsv"} & set(suffixes)
    ):
        read = read_json
    else:
        yield from read_delimited(reopen, name, is_header)
        return
    with reopen() as text:
        yield from read(text, name)
