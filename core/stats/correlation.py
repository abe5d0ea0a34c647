"""Rank correlation."""

import math
from collections.abc import Sequence

from scipy.stats import rankdata


def spearman(one: Sequence[float], other: Sequence[float]) -> float:
    """0 where either is all ties."""
    a, b = (ranks - ranks.mean() for ranks in (rankdata(one), rankdata(other)))
    return float(a @ b / scale) if (scale := math.sqrt((a @ a) * (b @ b))) else 0.0
