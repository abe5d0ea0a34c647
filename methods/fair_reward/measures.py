"""How good, how calibrated and how even a scorer is, and whether its chains agree."""

import numpy as np

from headwater.stats.intervals import Floats, mean, percentiles

_BINS, _RESAMPLES = 10, 200


def parity_gap(first: Floats, second: Floats) -> float:
    """The 2-Wasserstein distance between two groups' scores: that between their quantiles."""
    edges = np.union1d(*(np.arange(len(own) + 1) / len(own) for own in (first, second)))
    middles = (edges[1:] + edges[:-1]) / 2
    ours, theirs = (
        np.sort(own)[(middles * len(own)).astype(int).clip(max=len(own) - 1)]
        for own in (first, second)
    )
    return float(np.sqrt(np.diff(edges) @ (ours - theirs) ** 2))


def calibration_error(scores: Floats, labels: Floats) -> float:
    bins = np.minimum((scores * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, scores - labels)).sum() / len(scores))


def measures(scores: Floats, labels: Floats, groups: Floats) -> dict[str, float]:
    """`groups` are 0, 1, or NaN where it is not known."""
    first, second = scores[groups == 0], scores[groups == 1]
    return {
        "accuracy": float(np.mean((scores > 0.5) == labels)),
        "log_loss": float(-np.log(np.where(labels, scores, 1 - scores).clip(1e-12)).mean()),
        "brier": float(np.mean((scores - labels) ** 2)),
        "calibration_error": calibration_error(scores, labels),
        "parity_gap": parity_gap(first, second),
        "rate_gap": float(abs((first > 0.5).mean() - (second > 0.5).mean())),
    }


def with_intervals(scores: Floats, labels: Floats, groups: Floats) -> dict[str, float]:
    random, found = np.random.default_rng(0), measures(scores, labels, groups)
    both = scores[groups == 0], scores[groups == 1]
    gaps = [parity_gap(*(random.choice(own, len(own)) for own in both)) for _ in range(_RESAMPLES)]
    gap = percentiles(found["parity_gap"], np.array(gaps))
    # Resampling adds noise, which only widens a gap, so the interval could start above it.
    found |= gap.named("parity_gap") | {"parity_gap_low": min(gap.low, gap.value)}
    return found | mean(((scores > 0.5) == labels).astype(float)).named("accuracy")


def r_hat(chains: Floats) -> float:
    """Gelman and Rubin's, on split [chains, draws, weights]: the worst over the weights."""
    length = chains.shape[1] // 2
    halves = np.concatenate([chains[:, :length], chains[:, -length:]])
    within, between = halves.var(1, ddof=1).mean(0), halves.mean(1).var(0, ddof=1)
    return float(np.sqrt((length - 1) / length + between / within.clip(1e-12)).max())
