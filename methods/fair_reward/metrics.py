"""Measure a scorer's accuracy, calibration and parity, and whether its chains agree."""

import numpy as np

from headwater.stats.intervals import Floats, mean, percentiles

_BINS, _RESAMPLES = 10, 200


def parity_gap(first: Floats, second: Floats) -> float:
    """Return the 2-Wasserstein distance between two groups' scores, from their quantiles."""
    edges = np.union1d(*(np.arange(len(group) + 1) / len(group) for group in (first, second)))
    middles = (edges[1:] + edges[:-1]) / 2

    def quantiles(scores: Floats) -> Floats:
        ranks = (middles * len(scores)).astype(int).clip(max=len(scores) - 1)
        return np.asarray(np.sort(scores)[ranks])

    return float(np.sqrt(np.diff(edges) @ (quantiles(first) - quantiles(second)) ** 2))


def calibration_error(scores: Floats, labels: Floats) -> float:
    bins = np.minimum((scores * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, scores - labels)).sum() / len(scores))


def measure(scores: Floats, labels: Floats, groups: Floats) -> dict[str, float]:
    """Return every metric. A row whose group is NaN counts in all but the two gaps."""
    first, second = scores[groups == 0], scores[groups == 1]
    return {
        "accuracy": float(np.mean((scores > 0.5) == labels)),
        "log_loss": float(-np.log(np.where(labels, scores, 1 - scores).clip(1e-12)).mean()),
        "brier": float(np.mean((scores - labels) ** 2)),
        "calibration_error": calibration_error(scores, labels),
        "parity_gap": parity_gap(first, second),
        "rate_gap": float(abs((first > 0.5).mean() - (second > 0.5).mean())),
    }


def measure_with_intervals(scores: Floats, labels: Floats, groups: Floats) -> dict[str, float]:
    """Return every metric, with 95% intervals for the parity gap and the accuracy."""
    rng, metrics = np.random.default_rng(0), measure(scores, labels, groups)
    by_group = scores[groups == 0], scores[groups == 1]
    gaps = [parity_gap(*(rng.choice(g, len(g)) for g in by_group)) for _ in range(_RESAMPLES)]
    gap = percentiles(metrics["parity_gap"], np.array(gaps))
    # Resampling adds noise, which only widens a gap, so the interval could start above it.
    metrics |= gap.named("parity_gap") | {"parity_gap_low": min(gap.low, gap.value)}
    return metrics | mean(((scores > 0.5) == labels).astype(float)).named("accuracy")


def r_hat(chains: Floats) -> float:
    """Return the largest split R-hat (Gelman and Rubin) of [chains, draws, weights]."""
    length = chains.shape[1] // 2
    halves = np.concatenate([chains[:, :length], chains[:, -length:]])
    within, between = halves.var(1, ddof=1).mean(0), halves.mean(1).var(0, ddof=1)
    return float(np.sqrt((length - 1) / length + between / within.clip(1e-12)).max())
