"""Open a file as text, and read its lines up to the limit on their length."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from headwater.curation.intake.formats.unpacking import open_bytes
from headwater.curation.intake.rows import MAX_ROW_CHARS, too_long
from headwater.errors import InputError

_SAMPLE_CHUNKS = 256  # of 2**20 characters
_INVALID_BYTE = re.compile("[\udc80-\udcff]")


def open_text(path: Path, encoding: str) -> IO[str]:
    """Open a file. Invalid bytes become lone surrogates, so that only their own row is lost."""
    return io.TextIOWrapper(open_bytes(path), encoding, errors="surrogateescape")


def read_lines(text: IO[str], name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARS + 1), ""), start=1):
        if len(line) > MAX_ROW_CHARS:
            raise too_long(name, f"line {number}")
        yield line


def require_utf8(path: Path, name: str) -> None:
    """Refuse a file in a legacy code page, but accept UTF-8 with a few damaged lines.

    Code pages cannot be told apart reliably, so none is guessed.
    """
    valid = invalid = 0  # characters outside ASCII
    with open_text(path, "utf-8") as text:
        for _ in range(_SAMPLE_CHUNKS):
            if not (chunk := text.read(2**20)) or valid > invalid + 1000:
                break
            if not chunk.isascii():
                invalid += (count := len(_INVALID_BYTE.findall(chunk)))
                valid += len(chunk) - len(chunk.encode("ascii", "ignore")) - count
    if invalid > valid:
        raise InputError(
            f'{name} is not UTF-8 or UTF-16 text. Save it as UTF-8 ("CSV UTF-8" in Excel). If it is'
            " in a source's path, you can instead set the source's encoding: encoding = \"cp1252\""
            " reads Western European text from Windows."
        )
