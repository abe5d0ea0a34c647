"""How each feature bears on who wins, and how much annotators differ over it.

Every row of a design is the winner's value less the loser's, so no model has an intercept.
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
    p_values: Floats  # [features], of their all being alike
    offsets: dict[str, Floats]  # each annotator's slopes less the pool's


def logistic(design: Floats, penalty: float | Floats, offset: float | Floats = 0.0) -> Floats:
    """Newton's method, on the log-likelihood less penalty / 2 times each squared slope."""
    slopes = np.zeros(design.shape[1])
    for _ in range(100):
        missed = expit(-(design @ slopes + offset))
        gradient = design.T @ missed - penalty * slopes
        step = np.linalg.solve(_information(design, missed, penalty), gradient)
        slopes += step / max(1.0, np.abs(step).max())
        if np.abs(step).max() < 1e-10:
            break
    return slopes


def standardized(columns: Floats) -> Floats:
    return np.asarray(columns / scale_of(columns))


def scale_of(columns: Floats) -> Floats:
    """Each pair could stand either way round, so the mean is zero."""
    scale = np.sqrt(np.square(columns).mean(0))
    return np.where(scale > 0, scale, 1.0)


def effect_of(codes: Floats, lengths: Floats, clusters: Clusters, penalty: float = 1.0) -> Effect:
    """The slight penalty keeps the slope finite for a feature that always wins."""
    if not codes.any():
        return Effect(0.0, Estimate(0.5, 0.0, 1.0), 1.0)
    design = standardized(np.column_stack([codes, lengths]))
    slopes = logistic(design, penalty)
    missed = expit(-design @ slopes)
    plain = np.linalg.inv(_information(design, missed, penalty))
    scores = np.column_stack([np.bincount(clusters, column * missed) for column in design.T])
    robust = plain @ scores.T @ scores @ plain
    slope, error = float(slopes[0]), float(np.sqrt(max(plain[0, 0], robust[0, 0])))
    sizes = np.abs(design[codes != 0, 0])
    rates = (float(expit((slope + side * _Z * error) * sizes).mean()) for side in (0, -1, 1))
    return Effect(slope, Estimate(*rates), float(2 * ndtr(-abs(slope) / error)))


def tastes_of(
    scores: Floats, lengths: Floats, annotators: Sequence[str | None]
) -> RandomSlopes | None:
    """Random slopes, with DerSimonian and Laird's estimate of their spread.

    `scores` are standardized and not thresholded, as a reward model would score one reply.
    """
    places = defaultdict(list)
    for at, annotator in enumerate(annotators):
        places[annotator].append(at)
    votes = {who: own for who, own in places.items() if who and len(own) >= _MIN_VOTES}
    if len(votes) < 2:
        return None
    design = np.column_stack([scores, standardized(lengths)])
    margins = design @ logistic(design, 10.0)
    missed = expit(-margins)
    # One Newton step from the pool gives an annotator's slope as score / information.
    score = np.array([scores[own].T @ missed[own] for own in votes.values()])
    weights = missed * (1 - missed)
    information = (
        np.array([np.square(scores[own]).T @ weights[own] for own in votes.values()]) + 1e-9
    )
    total, freedom = information.sum(0), len(votes) - 1
    excess = (score**2 / information).sum(0) - score.sum(0) ** 2 / total
    variance = np.maximum(excess - freedom, 0) / (total - (information**2).sum(0) / total)
    penalty = 1 / np.maximum(variance, 1e-9)
    offsets = {who: logistic(scores[own], penalty, margins[own]) for who, own in votes.items()}
    return RandomSlopes(np.sqrt(variance), chdtrc(freedom, excess), offsets)


def _information(design: Floats, missed: Floats, penalty: float | Floats) -> Floats:
    return np.asarray(
        (design.T * (missed * (1 - missed))) @ design + penalty * np.eye(design.shape[1])
    )
