"""Turn a table's rows into numbers, by a plan that was fixed in training."""

import math
import re
import unicodedata
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Plan = Sequence[Mapping[str, Any]]  # an entry for each column

_MISSING = {"", "?", "na", "n/a", "nan", "none", "null", "<na>", "nat"}
_MISSING |= {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}  # a spreadsheet's
_FURTHEST = 5.0  # standard deviations


def text_of(value: Any) -> str | None:
    """One spelling for a cell, so that 1, 1.0 and " 1" are one level. None if it is missing."""
    text = unicodedata.normalize("NFKC", str(value)).strip().casefold()
    return None if text in _MISSING else re.sub(r"^(-?\d+)\.0$", r"\1", text)


def number_of(value: Any) -> float:
    """NaN for whatever is missing, or no finite number."""
    text = str(value).strip().casefold()
    try:
        number = float({"true": "1", "false": "0"}.get(text) or re.sub(r",(?=\d\d?$)", ".", text))
    except ValueError:
        return math.nan
    return number if abs(number) < 1e100 else math.nan


def encode(plan: Plan, rows: Sequence[Mapping[str, Any]]) -> NDArray[np.float64]:
    """[rows, features]. The rows' names are folded already."""
    parts = [np.zeros((len(rows), 0))]
    for column in plan:
        cells = [row.get(column["name"]) for row in rows]
        if "levels" in column:
            places = {level: at for at, level in enumerate(column["levels"])}
            chosen = [places.get(text_of(own), -1) for own in cells]
            parts.append(np.equal.outer(chosen, range(len(places))))
        elif "buckets" in column:
            chosen = [zlib.crc32(str(text_of(own)).encode()) % column["buckets"] for own in cells]
            parts.append(np.equal.outer(chosen, range(column["buckets"])))
        else:
            numbers = np.array(list(map(number_of, cells)))[:, None]
            if "centre" in column:
                scaled = np.clip(
                    (numbers - column["centre"]) / column["scale"], -_FURTHEST, _FURTHEST
                )
            else:  # no statistic of the data may be shared, and this tames any scale
                scaled = np.arcsinh(numbers)
            parts += [np.nan_to_num(scaled), *[np.isnan(numbers)] * column.get("flag", False)]
    return np.hstack(parts)
