"""Open a file as text, whatever it was compressed with and encoded in."""

import codecs
import io
import re
from pathlib import Path
from typing import IO

from headwater.curation.intake.formats.unpacking import open_bytes
from headwater.errors import InputError

_CHUNK = 2**20
_SAMPLE_CHUNKS = 256  # the encoding is judged on a file's first 256 MiB
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UNDECODED = re.compile("[\udc80-\udcff]+")


def open_text(path: Path, encoding: str) -> IO[str]:
    """Undecodable bytes become lone surrogates, which cost their own row and not the whole file."""
    return io.TextIOWrapper(open_bytes(path), encoding, errors="surrogateescape")


def detect_encoding(path: Path, name: str) -> str:
    with open_bytes(path) as stream:
        chunk = stream.read(_CHUNK)
        if found := next((e for bom, e in _BOMS.items() if chunk.startswith(bom)), None):
            return found
        even, odd = chunk[0:2000:2].count(0), chunk[1:2000:2].count(0)
        if max(even, odd) > len(chunk[:2000]) / 8 and min(even, odd) * 4 < max(even, odd):
            return "utf-16-be" if even > odd else "utf-16-le"
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        decoded = undecoded = in_long_runs = 0
        for _ in range(_SAMPLE_CHUNKS):
            if not (text := decoder.decode(chunk, final=not chunk)).isascii():
                runs = [len(run) for run in _UNDECODED.findall(text)]
                undecoded += sum(runs)
                in_long_runs += sum(run for run in runs if run > 2)
                decoded += len(text) - len(text.encode("ascii", "ignore")) - sum(runs)
            if not chunk or decoded > undecoded + 1000:
                break
            chunk = stream.read(_CHUNK)
    if undecoded <= decoded:
        return "utf-8"
    # Western text has an accent here and there. Whole words of them are some other alphabet.
    if in_long_runs > undecoded / 2:
        raise InputError(
            f"{name} is neither UTF-8, UTF-16 nor Windows-1252. Save it as UTF-8, or set the"
            ' source\'s encoding, such as encoding = "cp1251".'
        )
    return "cp1252"
