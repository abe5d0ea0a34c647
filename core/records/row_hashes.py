"""The hash of each row of a frame: `hashing.digest` of it, at a fifth of the cost."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from json.encoder import encode_basestring_ascii
from typing import Any

import numpy as np
import polars as pl

from headwater.hashing import canonical

SIZE = 32  # bytes

_CHUNK = 10_000  # rows
_BEYOND_ASCII = re.compile("[^\x00-\x7e]+")
_ODD_NUMBER = r"[:\[,]-?(?:0\.0000|[\d.]+e|\d{16})"  # Polars and Python spell these differently
_PLAIN = (pl.String, pl.Boolean, pl.Float64, pl.Null)


def row_hashes(rows: pl.DataFrame) -> bytes:
    """End to end."""
    return b"".join(hashlib.sha256(own).digest() for own in canonical_rows(rows))


def version_from(hashes: Iterable[bytes]) -> str:
    """The SHA-256 of the sorted hashes. This is part of the stored format."""
    return hashlib.sha256(
        np.sort(np.frombuffer(b"".join(hashes), f"S{SIZE}")).tobytes()
    ).hexdigest()


def canonical_rows(rows: pl.DataFrame) -> Iterator[bytes]:
    """Polars writes the JSON, except for the few rows that it would write otherwise."""
    fields = {name: _sorted(pl.col(name), rows.schema[name]) for name in sorted(rows.columns)}
    is_known = all(
        re.fullmatch(r"\w+", n, re.ASCII) and own is not None for n, own in fields.items()
    )
    if not (fields and is_known):
        yield from map(canonical, rows.iter_rows(named=True))
        return
    text = pl.struct(**fields).struct.json_encode()  # type: ignore[call-overload]
    # Within a string every quote has a backslash before it, so these match only real fields.
    text = text.str.replace_all(r',"\w+":null', "").str.replace_all(r'\{"\w+":null,?', "{")
    floats = [name for name, dtype in rows.schema.items() if dtype == pl.Float64]
    unwritten = pl.any_horizontal(False, *(~pl.col(name).is_finite() for name in floats))
    for chunk in rows.iter_slices(_CHUNK):
        found = chunk.select(text=text, odd=unwritten.fill_null(False))
        odd = (found["odd"] | found["text"].str.contains(_ODD_NUMBER)).to_list()
        for at, own in enumerate(found["text"].to_list()):
            if odd[at]:
                yield canonical(chunk.row(at, named=True))
            elif own.isascii() and "\x7f" not in own:
                yield own.encode()
            else:
                yield _BEYOND_ASCII.sub(_escaped, own).encode()


def _escaped(found: re.Match[str]) -> str:
    return encode_basestring_ascii(found[0])[1:-1]


def _sorted(value: pl.Expr, dtype: Any) -> pl.Expr | None:
    """With every struct's fields in order. None for a type that is not known to come out right."""
    if dtype in _PLAIN or dtype.is_integer():
        return value
    if dtype == pl.Datetime("us"):
        return value.dt.to_string("%Y-%m-%dT%H:%M:%S%.6f").str.strip_suffix(".000000")
    if isinstance(dtype, pl.List):
        item = _sorted(pl.element(), dtype.inner)
        return None if item is None else value.list.eval(item)
    if isinstance(dtype, pl.Struct):
        inner = {
            n: _sorted(value.struct.field(n), own) for n, own in sorted(dtype.to_schema().items())
        }
        if all(own is not None for own in inner.values()):
            return pl.when(value.is_not_null()).then(pl.struct(**inner))  # type: ignore[call-overload]
    return None
