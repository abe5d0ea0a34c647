"""Order the group pairs on two axes: from short to long, and from a wide gap to a narrow one."""

from collections.abc import Sequence

import numpy as np

Bucket = tuple[int, int]  # of length and of difficulty, each from 0 to 2

_REACH = (1, 2, 5)  # a phase takes the buckets whose two numbers add up to less


def buckets(lengths: Sequence[int], gaps: Sequence[float]) -> list[Bucket]:
    return list(zip(_thirds(lengths), _thirds([-round(gap, 9) for gap in gaps]), strict=True))


def phases(placed: Sequence[Bucket]) -> tuple[list[list[int]], list[int]]:
    """The pairs of each of three phases, and the phases that had none and took the next one's."""
    own = [[at for at, bucket in enumerate(placed) if sum(bucket) < reach] for reach in _REACH]
    filled = [next(filter(None, own[at:]), []) for at in range(len(own))]
    return filled, [at + 1 for at, pairs in enumerate(own) if not pairs]


def _thirds(values: Sequence[float]) -> list[int]:
    """By the share of values below each, so that equal ones stay together."""
    below = np.searchsorted(np.sort(values), values)
    return [3 * int(count) // len(values) for count in below]
