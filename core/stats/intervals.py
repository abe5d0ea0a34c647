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


def mean(values: Floats, confidence: float = 0.95) -> Estimate:
    """Return the mean of independent values with Student's interval, which for one reaches 0."""
    centre = float(values.mean())
    if len(values) == 1:
        return Estimate(centre, centre - abs(centre), centre + abs(centre))
    quantile = stdtrit(len(values) - 1, (1 + confidence) / 2)
    half = float(quantile * values.std(ddof=1) / np.sqrt(len(values)))
    return Estimate(centre, centre - half, centre + half)


def confidence_against(model: str) -> float:
    """Return the confidence of a candidate's lead over a model.

    The best model is challenged every week, so at 95% a worse one would get past it in time.
    """
    return 0.998 if model == "best" else 0.95


def means_and_differences(name: str, scores: Mapping[str, Floats]) -> dict[str, float]:
    """Return metrics for each model's mean score, and the candidate's paired lead over each."""
    candidate = scores["candidate"]
    metrics = mean(candidate).named(name)
    for model, baseline in scores.items():
        if model != "candidate":
            metrics |= mean(baseline).named(f"{model}.{name}")
            lead = mean(candidate - baseline, confidence_against(model))
            metrics |= lead.named(f"{name}_over_{model}")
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


def accuracy_gain(
    margins: Floats, others: Floats, clusters: Clusters, confidence: float = 0.95
) -> Estimate:
    """Estimate the paired difference in accuracy, with Student's interval over the clusters.

    As in Agresti and Min's interval, half a disagreement is added each way, so that two models
    which agree on a few pairs are not declared equal with certainty.
    """
    gains, count = wins(margins) - wins(others), len(np.unique(clusters))
    gain = float(gains.mean())
    if count == 1:
        return Estimate(gain, -1.0, 1.0)
    error = np.sqrt(_variance_of_mean(gains, clusters) * count / (count - 1))
    half = float(np.hypot(stdtrit(count - 1, (1 + confidence) / 2) * error, _Z / len(gains)))
    return Estimate(gain, max(-1.0, gain - half), min(1.0, gain + half))


def rate_change(after: Floats, before: Floats) -> Estimate:
    """Estimate the paired change in the rate of an event.

    As in Wilson's interval, an event that n trials never show may still have a rate of 3.84 / n.
    """
    changes, count = after - before, len(after)
    change = float(changes.mean())
    half = _Z * float(np.hypot(changes.std() / np.sqrt(count), _Z / count))
    return Estimate(change, max(-1.0, change - half), min(1.0, change + half))


def length_controlled(won: Floats, extra_length: Floats) -> Estimate:
    """Estimate the win rate that replies would have if they were as long as their rivals.

    It is the intercept of a regression on the difference in length, squashed as in AlpacaEval 2. A
    win and a loss at equal length are added, so that a few like results do not look certain.
    """
    scale = np.sqrt(np.mean(extra_length**2)) or 1.0
    outcomes, lengths = np.append(won, [0, 1]), np.append(np.tanh(extra_length / scale), [0, 0])
    design = np.column_stack([np.ones_like(lengths), lengths])
    solver = np.linalg.pinv(design)
    residuals = outcomes - design @ solver @ outcomes
    rate, half = solver[0] @ outcomes, _Z * np.linalg.norm(solver[0] * residuals)
    return Estimate(*np.clip([rate, rate - half, rate + half], 0, 1).tolist())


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
