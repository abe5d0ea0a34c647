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
_CLIP = 5.0  # standard deviations


def text_of(value: Any) -> str | None:
    """Normalize a cell so that 1, 1.0 and " 1" are one level. Return None if it is missing."""
    text = unicodedata.normalize("NFKC", str(value)).strip().casefold()
    return None if text in _MISSING else re.sub(r"^(-?\d+)\.0$", r"\1", text)


def number_of(value: Any) -> float:
    """Parse a cell as a number. Return NaN if it is missing or not a finite number."""
    text = str(value).strip().casefold()
    try:
        number = float({"true": "1", "false": "0"}.get(text) or re.sub(r",(?=\d\d?$)", ".", text))
    except ValueError:
        return math.nan
    return number if abs(number) < 1e100 else math.nan


def encode(plan: Plan, rows: Sequence[Mapping[str, Any]]) -> NDArray[np.float64]:
    """Return [rows, features]. The rows' column names must already be normalized."""
    blocks = [np.zeros((len(rows), 0))]
    for column in plan:
        cells = [row.get(column["name"]) for row in rows]
        if "levels" in column:
            index_of = {level: index for index, level in enumerate(column["levels"])}
            indices = [index_of.get(text_of(cell), -1) for cell in cells]
            blocks.append(np.equal.outer(indices, range(len(index_of))))
        elif buckets := column.get("buckets"):
            indices = [zlib.crc32(str(text_of(cell)).encode()) % buckets for cell in cells]
            blocks.append(np.equal.outer(indices, range(buckets)))
        else:
            numbers = np.array(list(map(number_of, cells)))[:, None]
            if "centre" in column:
                scaled = np.clip((numbers - column["centre"]) / column["scale"], -_CLIP, _CLIP)
            else:  # sites may share no statistic of their data, and arcsinh suits any scale
                scaled = np.arcsinh(numbers)
            blocks.append(np.nan_to_num(scaled))
            if column.get("flag"):
                blocks.append(np.isnan(numbers))
    return np.hstack(blocks)
