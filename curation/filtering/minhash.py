"""Near-copies by MinHash (Broder 1997), each verified against the row that would replace it.

A row has several parts, such as a prompt and two replies. A band holds one minimum from each part
and fills up with minima over the whole row, so rows that share only a long prompt are not even
candidates. With four minima a band and twenty bands, rows whose parts are all 0.75 alike are found
with probability 1 - (1 - 0.75**4)**20 = 0.9995.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from headwater.curation.filtering.shingles import Hashes, Ragged, mix

BANDS = 20
MINIMA_PER_BAND = 4
_PER_BUCKET = 32  # survivors tried, which keeps templated data from taking quadratic time
_CHUNK_TEXTS = 1024


def band_keys(parts: Sequence[Ragged], groups: Hashes) -> Hashes:
    """[rows, BANDS]. Only rows of one group can share a key."""
    keys = mix(np.add.outer(groups, np.arange(BANDS, dtype=np.uint64)))
    with ThreadPoolExecutor() as pool:
        slots = [
            [pool.submit(_minima, part, slot) for part in parts[slot : slot + 1] or parts]
            for slot in range(MINIMA_PER_BAND)
        ]
    for slot in slots:
        keys = mix(keys + np.minimum.reduce([minima.result() for minima in slot]))
    return keys


def _minima(shingles: Ragged, slot: int) -> NDArray[np.uint32]:
    """[texts, BANDS]: the least value under each of BANDS permutations."""
    seeds = np.arange(slot * BANDS, (slot + 1) * BANDS, dtype=np.uint64) + np.uint64(1)
    multipliers = mix(mix(seeds)).astype(np.uint32) | np.uint32(1)
    minima = np.empty((BANDS, len(shingles.offsets) - 1), np.uint32)
    for start in range(0, minima.shape[1], _CHUNK_TEXTS):
        offsets = shingles.offsets[start : start + _CHUNK_TEXTS + 1]
        values = mix(shingles.values[offsets[0] : offsets[-1]]).astype(np.uint32)
        starts = offsets[:-1] - offsets[0]
        for band, multiplier in enumerate(multipliers):
            minima[band, start : start + len(starts)] = np.minimum.reduceat(
                values * multiplier, starts
            )
    return minima.T


def candidates(bands: Iterable[Hashes]) -> NDArray[np.intp]:
    """The rows that share a key with another. One band at a time need be in memory."""
    found = list[NDArray[np.intp]]()
    for band in bands:
        order = np.argsort(band)
        equal = np.flatnonzero(band[order[1:]] == band[order[:-1]])
        found = [np.unique(np.concatenate([*found, order[equal], order[equal + 1]]))]
    return found[0]


def copies(
    keys: Hashes,
    order: Iterable[int],
    is_copy: Callable[[int, int], bool],
    is_original: Callable[[int], bool] = lambda row: True,
) -> Iterator[tuple[int, int]]:
    """(copy, original). Taking rows in order, each is compared with the originals before it.

    So a copy is always close to its own survivor, and no chain of small edits joins distant rows.
    """
    buckets: dict[int, tuple[int, ...]] = {}
    for row in order:
        own = keys[row].tolist()
        earlier = dict.fromkeys(chain.from_iterable(filter(None, map(buckets.get, own))))
        original = next((other for other in earlier if is_copy(row, other)), None)
        if original is not None:
            yield row, original
        elif is_original(row):
            alone = (row,)
            for key in own:
                buckets[key] = buckets[key][-_PER_BUCKET:] + alone if key in buckets else alone


def jaccard(one: set[int], other: set[int]) -> float:
    shared = len(one & other)
    return shared / (len(one) + len(other) - shared)
