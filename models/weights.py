"""A checkpoint's version: the hash of its tensors, not of the files that hold them."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headwater.hashing import digest

Tensors = Mapping[str, NDArray[Any]]


def version_of_weights(tensors: Tensors) -> str:
    def describe(array: NDArray[Any]) -> list[Any]:
        return [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

    return digest({name: describe(array) for name, array in tensors.items()})


def count_non_finite(tensors: Tensors) -> int:
    return sum(int((~np.isfinite(array)).sum()) for array in tensors.values())
