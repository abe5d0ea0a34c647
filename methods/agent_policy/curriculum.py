"""Order the group pairs from short to long, and from a wide reward gap to a narrow one."""

from collections.abc import Sequence

import numpy as np

Bucket = tuple[int, int]  # a pair's terciles of length and of difficulty, each from 0 to 2

_PHASE_LIMITS = (1, 2, 5)  # a phase takes the buckets whose two terciles add up to less


def assign_buckets(lengths: Sequence[int], gaps: Sequence[float]) -> list[Bucket]:
    return list(zip(_terciles(lengths), _terciles([-round(gap, 9) for gap in gaps]), strict=True))


def phases(buckets: Sequence[Bucket]) -> tuple[list[list[int]], list[int]]:
    """Return each phase's pair indices, and the phases that had none and took the next one's."""
    pools = [[i for i, bucket in enumerate(buckets) if sum(bucket) < n] for n in _PHASE_LIMITS]
    easiest = next(filter(None, pools), [])
    return [pool or easiest for pool in pools], [n for n, pool in enumerate(pools, 1) if not pool]


def _terciles(values: Sequence[float]) -> list[int]:
    """Return each value's tercile by the share of values below it, so that ties stay together."""
    return [3 * int(below) // len(values) for below in np.searchsorted(np.sort(values), values)]
