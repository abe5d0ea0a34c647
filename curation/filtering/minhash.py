"""Find near-copies by MinHash (Broder 1997), and verify each against the row that would replace it.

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
    """Hash each row into [rows, BANDS] keys. Only rows of one group can share a key."""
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
    """Return each text's minimum under each of BANDS permutations, as [texts, BANDS]."""
    seeds = np.arange(slot * BANDS, (slot + 1) * BANDS, dtype=np.uint64) + np.uint64(1)
    multipliers = mix(mix(seeds)).astype(np.uint32) | np.uint32(1)
    minima = np.empty((BANDS, len(shingles.offsets) - 1), np.uint32)
    for start in range(0, minima.shape[1], _CHUNK_TEXTS):
        offsets = shingles.offsets[start : start + _CHUNK_TEXTS + 1]
        values = mix(shingles.values[offsets[0] : offsets[-1]]).astype(np.uint32)
        starts = offsets[:-1] - offsets[0]
        for band, multiplier in enumerate(multipliers):
            permuted = values * multiplier
            minima[band, start : start + len(starts)] = np.minimum.reduceat(permuted, starts)
    return minima.T


def candidates(bands: Iterable[Hashes]) -> NDArray[np.intp]:
    """Return the rows that share a key with another, holding one band in memory at a time."""
    rows = np.empty(0, np.intp)
    for band in bands:
        order = np.argsort(band)
        equal = np.flatnonzero(band[order[1:]] == band[order[:-1]])
        rows = np.unique(np.concatenate([rows, order[equal], order[equal + 1]]))
    return rows


def copies(
    keys: Hashes,
    order: Iterable[int],
    is_copy: Callable[[int, int], bool],
    is_original: Callable[[int], bool] = lambda row: True,
) -> Iterator[tuple[int, int]]:
    """Yield (copy, original) pairs, comparing each row in `order` with the originals before it.

    So a copy is always close to its own survivor, and no chain of small edits joins distant rows.
    """
    buckets: dict[int, tuple[int, ...]] = {}
    for row in order:
        row_keys = keys[row].tolist()
        earlier = dict.fromkeys(chain.from_iterable(filter(None, map(buckets.get, row_keys))))
        original = next((other for other in earlier if is_copy(row, other)), None)
        if original is not None:
            yield row, original
        elif is_original(row):
            alone = (row,)
            for key in row_keys:
                buckets[key] = buckets[key][-_PER_BUCKET:] + alone if key in buckets else alone


def jaccard(one: set[int], other: set[int]) -> float:
    shared = len(one & other)
    return shared / (len(one) + len(other) - shared)
