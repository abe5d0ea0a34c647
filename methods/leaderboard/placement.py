"""Place a new model on a leaderboard in few calls to a judge, after K-Sort Eval."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from random import Random
from statistics import fmean

import numpy as np
from scipy.special import expit

from headwater.methods.leaderboard.ratings import Rating, free_for_all
from headwater.methods.leaderboard.settings import LeaderboardSettings
from headwater.records.questions import RatedOutput
from headwater.stats.correlation import spearman
from headwater.stats.intervals import Estimate
from headwater.stats.jackknife import Measured

Instance = Sequence[RatedOutput]  # several rated systems' outputs for one prompt
# The new model's output for the first of these. The others are likely to be asked for next.
Entrant = Callable[[Sequence[Instance]], RatedOutput | None]
Judge = Callable[[Sequence[RatedOutput]], Sequence[float] | None]  # the higher, the better

_OVERLAP, _TRUST, _AHEAD = 0.5, 5.0, 16


@dataclass(frozen=True)
class Placement:
    rating: Rating
    agreements: Sequence[float]  # with people, in each call that gave a ranking
    calls: int

    def results(self, board: Mapping[str, Rating], sure_at: float) -> dict[str, float]:
        mu, sigma = self.rating
        low, high, usual = (
            mu - 1.96 * sigma,
            mu + 1.96 * sigma,
            fmean(r.sigma for r in board.values()),
        )

        def rank(value: float) -> int:
            return 1 + sum(own.score > value - 3 * usual for own in board.values())

        return {
            **{"rating": mu, "rating_low": low, "rating_high": high, "score": mu - 3 * usual},
            **{"rank": rank(mu), "rank_low": rank(high), "rank_high": rank(low)},
            **{"calls": self.calls, "unusable_calls": self.calls - len(self.agreements)},
            "sure": float(sigma < sure_at),
            **(
                Measured.mean(self.agreements, (-1, 1)).named("agreement")
                if self.agreements
                else {}
            ),
        }

    def lead_over(self, other: "Placement") -> Estimate:
        lead, half = (
            self.rating.mu - other.rating.mu,
            1.96 * math.hypot(self.rating.sigma, other.rating.sigma),
        )
        return Estimate(lead, lead - half, lead + half)


def instances(
    outputs: Sequence[RatedOutput],
    board: Mapping[str, Rating],
    settings: LeaderboardSettings,
    seed: int,
) -> list[Instance]:
    """Sets of a prompt's outputs in which people's ranking is near the leaderboard's.

    A prompt with many outputs gives as many sets as it has outputs, drawn at random.
    """
    by_prompt: dict[str, dict[str, RatedOutput]] = defaultdict(dict)
    for own in outputs:
        if own.system in board and own.human is not None:
            by_prompt[own.prompt].setdefault(own.system, own)
    found, dice = list[Instance](), Random(seed)
    for _, rated in sorted(by_prompt.items()):
        names, size, kept = sorted(rated), min(settings.opponents, len(rated)), {}
        for _ in range(20 * len(names) if size > 1 else 0):
            chosen = tuple(sorted(dice.sample(names, size)))
            people = [rated[name].human or 0.0 for name in chosen]
            if spearman(people, [board[name].mu for name in chosen]) > settings.min_agreement:
                kept[chosen] = [rated[name] for name in chosen]
                if len(kept) == len(names):
                    break
        found += kept.values()
    dice.shuffle(found)
    return found


def corrected(before: Rating, after: Rating, trust: float) -> Rating:
    """The variances' weights are normalized, or an untrusted judge would still make it surer."""
    weight = trust**2 / (trust**2 + (1 - trust) ** 2)
    variance = weight * after.sigma**2 + (1 - weight) * before.sigma**2
    return Rating(trust * after.mu + (1 - trust) * before.mu, math.sqrt(variance))


def place(
    entrant: Entrant,
    judge: Judge,
    pool: Sequence[Instance],
    board: Mapping[str, Rating],
    settings: LeaderboardSettings,
    seed: int,
) -> Placement:
    rating, agreements, calls, dice = Rating(), list[float](), 0, Random(seed)
    rivals = [[board[own.system] for own in instance] for instance in pool]
    strength = np.array([fmean(own.mu for own in each) for each in rivals])
    cost = _OVERLAP * np.array(list(map(_overlap, rivals)))
    for _ in pool:
        if calls == settings.max_rounds or rating.sigma < settings.sure_at:
            break
        distance = np.abs(strength - rating.mu) + cost if settings.matching else np.isinf(cost)
        best, *next_best = np.argsort(distance, kind="stable")[:_AHEAD]
        cost[best] = np.inf
        if not (new := entrant([pool[at] for at in (best, *next_best)])):
            continue
        shown = dice.sample(range(len(pool[best]) + 1), len(pool[best]) + 1)
        found, calls = judge([[*pool[best], new][at] for at in shown]), calls + 1
        if found is not None:
            scores = [found[at] for at in np.argsort(shown)]
            agreements.append(spearman(scores[:-1], [own.human or 0.0 for own in pool[best]]))
            trust = float(expit(_TRUST * agreements[-1])) if settings.correction else 1.0
            rating = corrected(rating, free_for_all([*rivals[best], rating], scores)[-1], trust)
    return Placement(rating, agreements, calls)


def _overlap(ratings: Sequence[Rating]) -> float:
    """Of the intervals of three standard deviations, over every two opponents."""
    ends = [(own.mu - 3 * own.sigma, own.mu + 3 * own.sigma) for own in ratings]
    return sum(max(0, min(a[1], b[1]) - max(a[0], b[0])) for a, b in combinations(ends, 2))
