"""95% intervals for results on pairs.

A margin is the chosen reply's score less the rejected one's. Pairs from one conversation are not
independent, so every interval takes a cluster number for each pair.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

Floats = NDArray[np.float64]
Clusters = NDArray[np.int64]

_Z = 1.959963984540054
_RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def named(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def mean(values: Floats) -> Estimate:
    """Return the mean of independent values with Student's interval, which for one reaches 0."""
    centre = float(values.mean())
    if len(values) == 1:
        return Estimate(centre, centre - abs(centre), centre + abs(centre))
    half = float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values)))
    return Estimate(centre, centre - half, centre + half)


def means_and_differences(name: str, scores: Mapping[str, Floats]) -> dict[str, float]:
    """Return metrics for each model's mean score, and the candidate's paired lead over each."""
    candidate = scores["candidate"]
    metrics = mean(candidate).named(name)
    for model, baseline in scores.items():
        if model != "candidate":
            metrics |= mean(baseline).named(f"{model}.{name}")
            metrics |= mean(candidate - baseline).named(f"{name}_over_{model}")
    return metrics | {f"{name}.items": float(len(candidate))}


def resamples(groups: Sequence[str], count: int, seed: int = 0) -> Iterator[NDArray[np.int64]]:
    """Yield the indices of each bootstrap resample, in which groups are drawn whole."""
    names, group_index = np.unique(np.array(groups, str), return_inverse=True)
    random = np.random.default_rng(seed)
    for _ in range(count):
        drawn = random.integers(max(len(names), 1), size=len(names))
        repeats = np.bincount(drawn, minlength=len(names))
        yield np.repeat(np.arange(len(groups)), repeats[group_index])


def percentiles(value: float, draws: Floats) -> Estimate:
    low, high = np.quantile(draws, [0.025, 0.975])
    return Estimate(float(value), float(low), float(high))


def wins(margins: Floats) -> Floats:
    """Score each pair: 1 if it is ranked as labelled, 0 if the other way, and 0.5 for a tie."""
    return (np.sign(margins) + 1) / 2


def accuracy(margins: Floats, clusters: Clusters) -> Estimate:
    """Return the accuracy with Wilson's interval, at the clusters' effective sample size."""
    won = wins(margins)
    p, variance = float(won.mean()), _variance_of_mean(won, clusters)
    n = min(len(won), p * (1 - p) / variance) if variance > 1e-15 else len(np.unique(clusters))
    centre = (p + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * float(np.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2))) / (1 + _Z**2 / n)
    return Estimate(p, max(0.0, centre - half), min(1.0, centre + half))


def accuracy_gain(margins: Floats, others: Floats, clusters: Clusters) -> Estimate:
    """Estimate the paired difference in accuracy.

    As in Agresti and Min's interval, half a disagreement is added each way, so that two models
    which agree on a few pairs are not declared equal with certainty.
    """
    gains = wins(margins) - wins(others)
    gain = float(gains.mean())
    half = _Z * float(np.sqrt(_variance_of_mean(gains, clusters) + 1 / len(gains) ** 2))
    return Estimate(gain, max(-1.0, gain - half), min(1.0, gain + half))


def auc(margins: Floats, clusters: Clusters) -> Estimate:
    """Estimate the AUC for telling which side was chosen, each pair shown in both orders.

    The interval is a percentile bootstrap over clusters.
    """
    order = np.argsort(margins)
    ranked = margins[order]
    _, members = np.unique(clusters[order], return_inverse=True)
    # Pair i outranks the mirror image of pair j where margin j exceeds minus margin i.
    below, up_to = np.searchsorted(ranked, -ranked), np.searchsorted(ranked, -ranked, "right")

    def weighted(weights: NDArray[np.int64]) -> float:
        running = np.concatenate([[0], np.cumsum(weights)])
        beaten = running[-1] - (running[below] + running[up_to]) / 2
        return float((weights * beaten).sum() / running[-1] ** 2)

    count, random = members.max() + 1, np.random.default_rng(0)
    draws = (random.integers(count, size=count) for _ in range(_RESAMPLES))
    resampled = [weighted(np.bincount(draw, minlength=count)[members]) for draw in draws]
    return percentiles(weighted(np.ones_like(members)), np.array(resampled))


def _variance_of_mean(values: Floats, clusters: Clusters) -> float:
    totals = np.bincount(clusters, weights=values - values.mean())
    return float((totals**2).sum() / len(values) ** 2)
