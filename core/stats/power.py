"""How many held-out comparisons it takes to show a gain in accuracy."""

import math
from collections import Counter
from collections.abc import Sequence

GAIN = 0.05  # the gain that a test split should be able to show

_Z = 1.96 + 0.84  # a 95% interval then lies above zero four times in five
_DISAGREEMENT = 0.5  # the share of pairs that two scorers rank differently, if they are unrelated
_CORRELATION = 0.2  # assumed between the results of comparisons in one cluster


def comparisons_needed(clusters: Sequence[str]) -> int:
    """Return the number that would show `GAIN`, if they were clustered as these are."""
    return math.ceil(_Z**2 * _DISAGREEMENT * _design_effect(clusters) / GAIN**2)


def detectable_gain(clusters: Sequence[str]) -> float:
    """Return the least gain that these comparisons would show, given each one's cluster."""
    return min(1.0, GAIN * math.sqrt(comparisons_needed(clusters) / max(len(clusters), 1)))


def _design_effect(clusters: Sequence[str]) -> float:
    """Return Kish's factor by which clustering raises the variance of a mean."""
    mean_size = sum(size**2 for size in Counter(clusters).values()) / max(len(clusters), 1)
    return 1 + _CORRELATION * max(mean_size - 1, 0)
