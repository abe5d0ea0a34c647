"""Plan how a table's columns become features, and store a scorer with that plan."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from headwater.models.serving.columns import Plan, number_of, text_of
from headwater.models.weights import Tensors

Rows = Sequence[Mapping[str, Any]]

_FILE = "scorer.safetensors"
_NUMERIC_SHARE = 0.95  # a column with this share of numbers is numeric; the rest count as missing
_MIN_LEVEL_COUNT, _MAX_LEVELS = 5, 50  # a rarer level could identify a person
_BUCKETS = 16


def is_numeric(rows: Rows, name: str) -> bool:
    cells = [row[name] for row in rows if text_of(row.get(name)) is not None]
    return bool(cells) and np.isfinite(list(map(number_of, cells))).mean() >= _NUMERIC_SHARE


def fit_encoding(rows: Rows, names: Sequence[str], flags: bool = True) -> Plan:
    """Plan from these rows how to standardize numeric columns and one-hot encode the others.

    A missing number becomes the mean, with an indicator if `flags`. A missing category is a level.
    """
    plan: list[dict[str, Any]] = []
    for name in names:
        if is_numeric(rows, name):
            numbers = np.array([number_of(row.get(name)) for row in rows])
            centre, scale = float(np.nanmean(numbers)), float(np.nanstd(numbers)) or 1.0
            flag = flags and bool(np.isnan(numbers).any())
            plan.append({"name": name, "centre": centre, "scale": scale, "flag": flag})
        else:
            counts = Counter(text_of(row.get(name)) for row in rows)
            common = sorted(counts, key=lambda level: (-counts[level], str(level)))[:_MAX_LEVELS]
            levels = [level for level in common if counts[level] >= _MIN_LEVEL_COUNT]
            plan.append({"name": name, "levels": levels})
    return plan


def fixed_encoding(names: Sequence[str], categorical: Collection[str]) -> Plan:
    """Plan the encoding without reading a row, so that sites agree on it and share nothing."""
    return [{"name": n, "buckets": _BUCKETS} if n in categorical else {"name": n} for n in names]


def save_scorer(tensors: Tensors, inputs: Mapping[str, Any], folder: Path) -> Tensors:
    """Save the weights, with `inputs` as one more tensor so that the version's hash covers it."""
    text = np.frombuffer(json.dumps(inputs, sort_keys=True).encode(), np.uint8)
    saved = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    saved["inputs"] = text
    save_file(saved, folder / _FILE)
    return saved


def load_scorer(folder: Path) -> tuple[Tensors, dict[str, Any]]:
    tensors = load_file(folder / _FILE)
    return tensors, json.loads(tensors["inputs"].tobytes())
