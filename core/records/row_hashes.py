"""Hash each row of a frame as `hashing.digest` would, at a fifth of the cost."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from json.encoder import encode_basestring_ascii
from typing import Any

import numpy as np
import polars as pl

from headwater.hashing import canonical

HASH_BYTES = 32

_BATCH_ROWS = 10_000
_BEYOND_ASCII = re.compile("[^\x00-\x7e]+")
_ODD_NUMBER = r"[:\[,]-?(?:0\.0000|[\d.]+e|\d{16})"  # Polars and Python spell these differently
_PLAIN = (pl.String, pl.Boolean, pl.Float64, pl.Null)


def row_hashes(rows: pl.DataFrame) -> bytes:
    """Return the SHA-256 of each row, concatenated."""
    return b"".join(hashlib.sha256(encoded).digest() for encoded in canonical_rows(rows))


def version_from(hashes: Iterable[bytes]) -> str:
    """Return the SHA-256 of the sorted row hashes. This is part of the stored format."""
    ordered = np.sort(np.frombuffer(b"".join(hashes), f"S{HASH_BYTES}"))
    return hashlib.sha256(ordered.tobytes()).hexdigest()


def canonical_rows(rows: pl.DataFrame) -> Iterator[bytes]:
    """Yield each row's canonical JSON: from Polars, or from Python where the two would differ."""
    fields = {n: _with_sorted_fields(pl.col(n), rows.schema[n]) for n in sorted(rows.columns)}
    has_plain_names = all(re.fullmatch(r"\w+", name, re.ASCII) for name in fields)
    if not fields or not has_plain_names or any(field is None for field in fields.values()):
        yield from map(canonical, rows.iter_rows(named=True))
        return
    text = pl.struct(**fields).struct.json_encode()  # type: ignore[call-overload]
    # Within a string every quote has a backslash before it, so these match only real fields.
    text = text.str.replace_all(r',"\w+":null', "").str.replace_all(r'\{"\w+":null,?', "{")
    floats = [name for name, dtype in rows.schema.items() if dtype == pl.Float64]
    not_finite = pl.any_horizontal(False, *(~pl.col(name).is_finite() for name in floats))
    for batch in rows.iter_slices(_BATCH_ROWS):
        encoded = batch.select(text=text, not_finite=not_finite.fill_null(False))
        differs = (encoded["not_finite"] | encoded["text"].str.contains(_ODD_NUMBER)).to_list()
        for index, line in enumerate(encoded["text"].to_list()):
            if differs[index]:
                yield canonical(batch.row(index, named=True))
            elif line.isascii() and "\x7f" not in line:
                yield line.encode()
            else:
                yield _BEYOND_ASCII.sub(_escape, line).encode()


def _escape(match: re.Match[str]) -> str:
    return encode_basestring_ascii(match[0])[1:-1]


def _with_sorted_fields(value: pl.Expr, dtype: Any) -> pl.Expr | None:
    """Sort every struct's fields by name. Return None for a type that Polars may misencode."""
    if dtype in _PLAIN or dtype.is_integer():
        return value
    if dtype == pl.Datetime("us"):
        return value.dt.to_string("%Y-%m-%dT%H:%M:%S%.6f").str.strip_suffix(".000000")
    if isinstance(dtype, pl.List):
        element = _with_sorted_fields(pl.element(), dtype.inner)
        return None if element is None else value.list.eval(element)
    if isinstance(dtype, pl.Struct):
        types = dtype.to_schema()
        inner = {n: _with_sorted_fields(value.struct.field(n), types[n]) for n in sorted(types)}
        if all(field is not None for field in inner.values()):
            return pl.when(value.is_not_null()).then(pl.struct(**inner))  # type: ignore[call-overload]
    return None
