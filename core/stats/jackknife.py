"""Intervals for any statistic, from leaving out each part of the data in turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from headwater.stats.intervals import Estimate, Floats

Kept = NDArray[np.bool_]

_MOST_PARTS = 40


@dataclass(frozen=True)
class Measured:
    """Two on the same data have the same parts, so their difference is paired."""

    value: float
    without: Floats  # its value without each part
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def of(
        cls,
        statistic: Callable[[Kept], Any],
        groups: int | Sequence[Any],
        bounds: tuple[float, float] = (-np.inf, np.inf),
    ) -> "Measured":
        """`groups` is the number of items, or each one's group."""
        own = np.arange(groups) if isinstance(groups, int) else np.array(groups)
        names, places = np.unique(own, return_inverse=True)
        parts = np.random.default_rng(0).permutation(len(names))[places] % _MOST_PARTS
        with np.errstate(all="ignore"):
            without = [statistic(parts != part) for part in np.unique(parts) if len(names) > 1]
            return cls(float(statistic(parts >= 0)), np.array(without, float), bounds)

    @classmethod
    def mean(cls, values: Any, bounds: tuple[float, float] = (-np.inf, np.inf)) -> "Measured":
        """Up to forty values, its interval is Student's."""
        own = np.array(values, float)
        return cls.of(lambda kept: own[kept].mean(), len(own), bounds)

    def __sub__(self, other: "Measured") -> "Measured":
        paired = self.without.shape == other.without.shape
        return Measured(
            self.value - other.value, self.without - other.without if paired else np.array([])
        )

    def named(self, name: str) -> dict[str, float]:
        """What is undefined is left out, and so is an interval that cannot be had."""
        parts = len(self.without)
        if not np.isfinite(self.value):
            return {}
        if parts < 2 or not np.isfinite(self.without).all():
            return {name: self.value}
        half = stdtrit(parts - 1, 0.975) * np.sqrt((parts - 1) * self.without.var())
        low, high = np.clip([self.value - half, self.value + half], *self.bounds).tolist()
        return Estimate(self.value, low, high).named(name)


Results = Mapping[str, Measured | float]


def side_by_side(results: Mapping[str, Results], compared: Sequence[str]) -> dict[str, float]:
    """Flat metrics. The first model's have no prefix, and its lead over M is `over_M.NAME`."""
    metrics: dict[str, float] = {}
    first = next(iter(results.values()))
    for model, found in results.items():
        prefix = "" if found is first else f"{model}."
        for name, own in found.items():
            measured = own if isinstance(own, Measured) else Measured(float(own), np.array([]))
            metrics |= measured.named(prefix + name)
            if prefix and name in compared and isinstance(ours := first.get(name), Measured):
                metrics |= (ours - measured).named(f"over_{prefix}{name}")
    return metrics
