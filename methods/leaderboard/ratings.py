"""Gaussian ratings: K-Sort Arena's update for people's votes, and TrueSkill's for a judge's."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

BETA, TAU, DRAWS = 25 / 6, 25 / 300, 0.1


class Rating(NamedTuple):
    mu: float = 25.0
    sigma: float = 25 / 3

    @property
    def score(self) -> float:
        return self.mu - 3 * self.sigma


def rate(wins: Iterable[tuple[str, str]]) -> dict[str, Rating]:
    """From each vote's winner and loser, best first."""
    ratings: dict[str, Rating] = defaultdict(Rating)
    for winner, loser in wins:
        c = math.sqrt(ratings[winner].sigma ** 2 + ratings[loser].sigma ** 2 + 2 * BETA**2)
        v, w = _on_a_win((ratings[winner].mu - ratings[loser].mu) / c)
        for name, sign in ((winner, 1), (loser, -1)):
            mu, sigma = ratings[name]
            ratings[name] = Rating(
                mu + sign * sigma**2 * v / c, sigma * math.sqrt(1 - sigma**2 * w / c**2)
            )
    return dict(sorted(ratings.items(), key=lambda item: (-item[1].score, item[0])))


def free_for_all(players: Sequence[Rating], scores: Sequence[float]) -> list[Rating]:
    """TrueSkill (Herbrich et al. 2006), by expectation propagation. The highest score wins."""
    order = np.argsort(-np.array(scores), kind="stable")
    means = np.array([players[at].mu for at in order])
    skill = np.array([players[at].sigma for at in order]) ** 2 + TAU**2
    gaps = -np.diff(np.eye(len(order)), axis=0)  # each performance less the next
    drawn, margin = (
        np.diff(np.array(scores)[order]) == 0,
        ndtri((1 + DRAWS) / 2) * math.sqrt(2) * BETA,
    )
    prior = 1 / (skill + BETA**2)
    precisions, shifts = (
        np.zeros(len(gaps)),
        np.zeros(len(gaps)),
    )  # what each result says of its gap

    def performances() -> tuple[np.ndarray, np.ndarray]:
        covariance = np.linalg.inv(np.diag(prior) + gaps.T * precisions @ gaps)
        return covariance @ (prior * means + shifts @ gaps), covariance

    for at in [*range(len(gaps))] * 6:
        centre, covariance = performances()
        spread = gaps[at] @ covariance @ gaps[at]
        variance = 1 / (1 / spread - precisions[at])
        mean, sd = variance * (gaps[at] @ centre / spread - shifts[at]), math.sqrt(variance)
        v, w = _on_a_draw(mean / sd, margin / sd) if drawn[at] else _on_a_win((mean - margin) / sd)
        precisions[at] = (1 / (1 - w) - 1) / variance
        shifts[at] = ((mean + sd * v) / (1 - w) - mean) / variance
    centre, covariance = performances()
    gain = skill * prior
    mus, variances = (
        means + gain * (centre - means),
        skill * (1 - gain) + gain**2 * covariance.diagonal(),
    )
    return [Rating(float(mus[at]), math.sqrt(variances[at])) for at in np.argsort(order)]


def _on_a_win(lead: float) -> tuple[float, float]:
    """How far a standard normal's mean moves, and the share of its variance that goes."""
    v = math.exp(_log_density(lead) - log_ndtr(lead))
    return v, min(v * (v + lead), 1 - 1e-9)


def _on_a_draw(lead: float, margin: float) -> tuple[float, float]:
    low, high = -margin - abs(lead), margin - abs(lead)
    mass = max(ndtr(high) - ndtr(low), 1e-300)
    at_low, at_high = (math.exp(_log_density(end)) / mass for end in (low, high))
    v = at_low - at_high
    return v * math.copysign(1, lead), min(max(v**2 + high * at_high - low * at_low, 0), 1 - 1e-9)


def _log_density(x: float) -> float:
    return -(x**2 + math.log(2 * math.pi)) / 2
