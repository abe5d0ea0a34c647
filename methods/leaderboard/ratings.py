"""Gaussian ratings: K-Sort Arena's update (arXiv 2408.14468) for votes, TrueSkill's for a judge."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

# TrueSkill's defaults: the noise in a performance, the drift in skill, and the share of draws.
_BETA, _TAU, _DRAW_PROBABILITY = 25 / 6, 25 / 300, 0.1
_DRAW_MARGIN = ndtri((1 + _DRAW_PROBABILITY) / 2) * math.sqrt(2) * _BETA
_SWEEPS = 6

Ballot = Sequence[tuple[str, str]]  # the winners and losers in one vote on two or more outputs


class Rating(NamedTuple):
    mu: float = 25.0
    sigma: float = 25 / 3

    @property
    def score(self) -> float:
        return self.mu - 3 * self.sigma


def rate(ballots: Iterable[Ballot]) -> dict[str, Rating]:
    """Return each system's rating, best first. All of one ballot's wins are applied at once."""
    ratings: dict[str, Rating] = defaultdict(Rating)
    for ballot in ballots:
        updates = defaultdict(list)
        for winner, loser in ballot:
            c = math.sqrt(ratings[winner].sigma ** 2 + ratings[loser].sigma ** 2 + 2 * _BETA**2)
            v, w = _win_update((ratings[winner].mu - ratings[loser].mu) / c)
            for name, sign in ((winner, 1), (loser, -1)):
                # Precisions add. The paper's sum of variances can fall below zero.
                scale = c**2 - ratings[name].sigma ** 2 * w
                updates[name].append((sign * v * c / scale, w / scale))
        for name, terms in updates.items():
            pull, precision = map(sum, zip(*terms, strict=True))
            variance = 1 / (ratings[name].sigma ** -2 + precision)
            ratings[name] = Rating(ratings[name].mu + variance * pull, math.sqrt(variance))
    return {name: ratings[name] for name in sorted(ratings, key=lambda n: (-ratings[n].score, n))}


def free_for_all(players: Sequence[Rating], scores: Sequence[float]) -> list[Rating]:
    """Update ratings from one ranking by TrueSkill (Herbrich et al. 2006). High scores win."""
    order = np.argsort(-np.array(scores), kind="stable")
    means = np.array([players[index].mu for index in order])
    variances = np.array([players[index].sigma for index in order]) ** 2 + _TAU**2
    prior_precision = 1 / (variances + _BETA**2)
    gaps = -np.diff(np.eye(len(order)), axis=0)  # each performance less the next
    is_draw = np.diff(np.array(scores)[order]) == 0
    # Expectation propagation's Gaussian message about each gap, in natural parameters.
    precisions, shifts = np.zeros(len(gaps)), np.zeros(len(gaps))

    def performances() -> tuple[np.ndarray, np.ndarray]:
        covariance = np.linalg.inv(np.diag(prior_precision) + gaps.T * precisions @ gaps)
        return covariance @ (prior_precision * means + shifts @ gaps), covariance

    for i, gap in list(enumerate(gaps)) * _SWEEPS:
        centre, covariance = performances()
        spread = gap @ covariance @ gap
        variance = 1 / (1 / spread - precisions[i])
        mean, sd = variance * (gap @ centre / spread - shifts[i]), math.sqrt(variance)
        if is_draw[i]:
            v, w = _draw_update(mean / sd, _DRAW_MARGIN / sd)
        else:
            v, w = _win_update((mean - _DRAW_MARGIN) / sd)
        precisions[i] = (1 / (1 - w) - 1) / variance
        shifts[i] = ((mean + sd * v) / (1 - w) - mean) / variance
    centre, covariance = performances()
    gain = variances * prior_precision
    mus = means + gain * (centre - means)
    sigmas = np.sqrt(variances * (1 - gain) + gain**2 * covariance.diagonal())
    return [Rating(float(mus[index]), float(sigmas[index])) for index in np.argsort(order)]


def _win_update(lead: float) -> tuple[float, float]:
    """Return TrueSkill's v and w: the shift in a unit normal's mean, and the variance it loses."""
    v = math.exp(_log_density(lead) - log_ndtr(lead))
    return v, min(v * (v + lead), 1 - 1e-9)


def _draw_update(lead: float, margin: float) -> tuple[float, float]:
    low, high = -margin - abs(lead), margin - abs(lead)
    mass = max(ndtr(high) - ndtr(low), 1e-300)
    low_density, high_density = (math.exp(_log_density(end)) / mass for end in (low, high))
    v = low_density - high_density
    w = v**2 + high * high_density - low * low_density
    return v * math.copysign(1, lead), min(max(w, 0), 1 - 1e-9)


def _log_density(x: float) -> float:
    return -(x**2 + math.log(2 * math.pi)) / 2
