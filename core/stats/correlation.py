"""Rank correlation."""

import math
from collections.abc import Sequence

from scipy.stats import rankdata


def spearman(one: Sequence[float], other: Sequence[float]) -> float:
    """Return Spearman's correlation, or 0 if either sequence is constant."""
    a, b = (ranks - ranks.mean() for ranks in (rankdata(one), rankdata(other)))
    return float(a @ b / scale) if (scale := math.sqrt((a @ a) * (b @ b))) else 0.0
