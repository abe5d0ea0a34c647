"""A checkpoint's version: the hash of its tensors, not of the files that hold them."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from headwater.hashing import digest

Tensors = Mapping[str, NDArray[Any]]

ADAPTER_WEIGHTS = "adapter_model.safetensors"


class StoredTensors(Tensors):
    """A safetensors file, from which a tensor is read each time that it is asked for."""

    def __init__(self, path: Path) -> None:
        self._file = safe_open(path, "numpy")

    def __getitem__(self, name: str) -> NDArray[Any]:
        return np.asarray(self._file.get_tensor(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._file.keys())

    def __len__(self) -> int:
        return len(self._file.keys())


def version_of_weights(tensors: Tensors) -> str:
    def describe(array: NDArray[Any]) -> list[Any]:
        return [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

    return digest({name: describe(array) for name, array in tensors.items()})


def count_non_finite(tensors: Tensors) -> int:
    return sum(int((~np.isfinite(array)).sum()) for array in tensors.values())
