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
_MOSTLY = 0.95  # of a numeric column's cells are numbers; the others count as missing
_RAREST, _MAX_LEVELS = 5, 50  # a rarer level could be one person's own
_BUCKETS = 16


def is_numeric(rows: Rows, name: str) -> bool:
    filled = [row[name] for row in rows if text_of(row.get(name)) is not None]
    return bool(filled) and np.isfinite(list(map(number_of, filled))).mean() >= _MOSTLY


def fitted_plan(rows: Rows, names: Sequence[str], flags: bool = True) -> Plan:
    """A missing number takes the mean and, with `flags`, says so. A missing level is a level."""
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
            plan.append({"name": name, "levels": [own for own in common if counts[own] >= _RAREST]})
    return plan


def blind_plan(names: Sequence[str], categorical: Collection[str]) -> Plan:
    """It depends on no row, so sites agree on it without telling each other anything."""
    return [
        {"name": name} | ({"buckets": _BUCKETS} if name in categorical else {}) for name in names
    ]


def save_scorer(tensors: Tensors, inputs: Mapping[str, Any], folder: Path) -> Tensors:
    """What it takes as input is a tensor too, so that its version covers that."""
    text = np.frombuffer(json.dumps(inputs, sort_keys=True).encode(), np.uint8)
    whole = {name: np.ascontiguousarray(own) for name, own in tensors.items()} | {"inputs": text}
    save_file(whole, folder / _FILE)
    return whole


def load_scorer(folder: Path) -> tuple[Tensors, dict[str, Any]]:
    tensors = load_file(folder / _FILE)
    return tensors, json.loads(tensors["inputs"].tobytes())
