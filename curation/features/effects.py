"""Estimate each feature's effect on which reply wins, and how much annotators differ on it.

Each row of a design matrix is the winner's value minus the loser's, so no model has an intercept.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, expit, ndtr

from headwater.stats.intervals import Clusters, Estimate, Floats

_Z = 1.959963984540054
_MIN_VOTES = 5  # for an annotator to be compared with others


@dataclass(frozen=True)
class Effect:
    slope: float  # in log-odds per standard deviation
    win_rate: Estimate  # of the reply with the feature, against one as long without it
    p_value: float


@dataclass(frozen=True)
class RandomSlopes:
    spread: Floats  # [features], the standard deviation of annotators' slopes
    p_values: Floats  # [features], for the hypothesis that all annotators share one slope
    offsets: dict[str, Floats]  # each annotator's slopes minus the pooled slopes


def logistic(design: Floats, penalty: float | Floats, offset: float | Floats = 0.0) -> Floats:
    """Fit logistic slopes by Newton's method, with a cost of penalty / 2 per squared slope."""
    slopes = np.zeros(design.shape[1])
    for _ in range(100):
        residuals = expit(-(design @ slopes + offset))
        gradient = design.T @ residuals - penalty * slopes
        step = np.linalg.solve(_information(design, residuals, penalty), gradient)
        slopes += step / max(1.0, np.abs(step).max())
        if np.abs(step).max() < 1e-10:
            break
    return slopes


def standardized(columns: Floats) -> Floats:
    return np.asarray(columns / scale_of(columns))


def scale_of(columns: Floats) -> Floats:
    """Return each column's standard deviation. Its mean is zero, as a pair has no set order."""
    scale = np.sqrt(np.square(columns).mean(0))
    return np.where(scale > 0, scale, 1.0)


def effect_of(codes: Floats, lengths: Floats, clusters: Clusters, penalty: float = 1.0) -> Effect:
    """Estimate one feature's effect on winning, controlling for length.

    The slight penalty keeps the slope finite for a feature that always wins.
    """
    if not codes.any():
        return Effect(0.0, Estimate(0.5, 0.0, 1.0), 1.0)
    design = standardized(np.column_stack([codes, lengths]))
    slopes = logistic(design, penalty)
    residuals = expit(-design @ slopes)
    plain = np.linalg.inv(_information(design, residuals, penalty))
    scores = np.column_stack([np.bincount(clusters, column * residuals) for column in design.T])
    robust = plain @ scores.T @ scores @ plain
    slope, error = float(slopes[0]), float(np.sqrt(max(plain[0, 0], robust[0, 0])))
    sizes = np.abs(design[codes != 0, 0])
    rates = (float(expit((slope + side * _Z * error) * sizes).mean()) for side in (0, -1, 1))
    return Effect(slope, Estimate(*rates), float(2 * ndtr(-abs(slope) / error)))


def fit_random_slopes(
    scores: Floats, lengths: Floats, annotators: Sequence[str | None]
) -> RandomSlopes | None:
    """Fit each annotator's slopes, or return None if fewer than two have enough votes.

    Their spread is DerSimonian and Laird's estimate. `scores` are standardized but not thresholded,
    as a reward model would score one reply.
    """
    votes = defaultdict(list)
    for row, annotator in enumerate(annotators):
        votes[annotator].append(row)
    voters = {name: rows for name, rows in votes.items() if name and len(rows) >= _MIN_VOTES}
    if len(voters) < 2:
        return None
    design = np.column_stack([scores, standardized(lengths)])
    margins = design @ logistic(design, 10.0)
    residuals = expit(-margins)
    # One Newton step from the pool gives an annotator's slope as score / information.
    score = np.array([scores[rows].T @ residuals[rows] for rows in voters.values()])
    weights = residuals * (1 - residuals)
    information = np.array([np.square(scores[rows]).T @ weights[rows] for rows in voters.values()])
    information += 1e-9
    total, freedom = information.sum(0), len(voters) - 1
    excess = (score**2 / information).sum(0) - score.sum(0) ** 2 / total
    variance = np.maximum(excess - freedom, 0) / (total - (information**2).sum(0) / total)
    penalty = 1 / np.maximum(variance, 1e-9)
    offsets = {who: logistic(scores[rows], penalty, margins[rows]) for who, rows in voters.items()}
    return RandomSlopes(np.sqrt(variance), chdtrc(freedom, excess), offsets)


def _information(design: Floats, residuals: Floats, penalty: float | Floats) -> Floats:
    weights = residuals * (1 - residuals)
    return np.asarray((design.T * weights) @ design + penalty * np.eye(design.shape[1]))
