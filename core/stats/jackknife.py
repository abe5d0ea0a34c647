"""Jackknife intervals for any statistic, from leaving out each block of the data in turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from headwater.stats.intervals import Estimate, Floats

Kept = NDArray[np.bool_]  # a mask of the items to compute a statistic on
Bounds = tuple[float, float]

_MAX_BLOCKS = 40
_REALS = (-np.inf, np.inf)  # the bounds of a statistic that has none


@dataclass(frozen=True)
class Jackknife:
    """A statistic with its jackknife values. The difference of two on the same data is paired."""

    value: float
    left_out: Floats  # its value with each block left out
    bounds: Bounds = _REALS

    @classmethod
    def of(
        cls, statistic: Callable[[Kept], Any], groups: int | Sequence[Any], bounds: Bounds = _REALS
    ) -> "Jackknife":
        """Jackknife a statistic. `groups` is the number of items, or each item's group."""
        labels = np.arange(groups) if isinstance(groups, int) else np.array(groups)
        names, group_index = np.unique(labels, return_inverse=True)
        blocks = np.random.default_rng(0).permutation(len(names))[group_index] % _MAX_BLOCKS
        with np.errstate(all="ignore"):
            left_out = [statistic(blocks != block) for block in np.unique(blocks) if len(names) > 1]
            return cls(float(statistic(blocks >= 0)), np.array(left_out, float), bounds)

    @classmethod
    def mean(cls, values: Any, bounds: Bounds = _REALS) -> "Jackknife":
        """Jackknife a mean. For up to forty values, the interval equals Student's."""
        array = np.array(values, float)
        return cls.of(lambda kept: array[kept].mean(), len(array), bounds)

    def __sub__(self, other: "Jackknife") -> "Jackknife":
        is_paired = self.left_out.shape == other.left_out.shape
        left_out = self.left_out - other.left_out if is_paired else np.array([])
        return Jackknife(self.value - other.value, left_out)

    def named(self, name: str) -> dict[str, float]:
        """Return the value and its 95% interval as metrics, omitting whichever is undefined."""
        blocks = len(self.left_out)
        if not np.isfinite(self.value):
            return {}
        if blocks < 2 or not np.isfinite(self.left_out).all():
            return {name: self.value}
        half = stdtrit(blocks - 1, 0.975) * np.sqrt((blocks - 1) * self.left_out.var())
        low, high = np.clip([self.value - half, self.value + half], *self.bounds).tolist()
        return Estimate(self.value, low, high).named(name)


Results = Mapping[str, Jackknife | float]


def comparison_metrics(results: Mapping[str, Results], compared: Sequence[str]) -> dict[str, float]:
    """Flatten models' results. The first's have no prefix, and its lead is `over_MODEL.NAME`."""
    metrics: dict[str, float] = {}
    first = next(iter(results.values()))
    for model, statistics in results.items():
        prefix = "" if statistics is first else f"{model}."
        for name, value in statistics.items():
            if not isinstance(value, Jackknife):
                value = Jackknife(float(value), np.array([]))
            metrics |= value.named(prefix + name)
            if prefix and name in compared and isinstance(leader := first.get(name), Jackknife):
                metrics |= (leader - value).named(f"over_{prefix}{name}")
    return metrics
