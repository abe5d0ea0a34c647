"""Place a new model on a leaderboard in few calls to a judge.

Follows K-Sort Eval (arXiv 2602.09411), with no cost for opponents whose ratings overlap.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean

import numpy as np
from scipy.special import expit

from headwater.methods.leaderboard.ratings import Rating, free_for_all
from headwater.methods.leaderboard.settings import LeaderboardSettings
from headwater.records.questions import RatedOutput
from headwater.stats.correlation import spearman
from headwater.stats.intervals import Estimate
from headwater.stats.jackknife import Jackknife

Board = Mapping[str, Rating]
Comparison = Sequence[RatedOutput]  # several rated systems' outputs for one prompt
# Returns the new model's output for the first comparison. The others are likely to come next.
Entrant = Callable[[Sequence[Comparison]], RatedOutput | None]
Judge = Callable[[Sequence[RatedOutput]], Sequence[float] | None]  # the higher, the better

_TRUST_SLOPE = 5.0  # trust in a call is the sigmoid of this times its agreement with people
_LOOKAHEAD = 16  # comparisons that an entrant sees at once


@dataclass(frozen=True)
class Placement:
    """A new model's rating, and the calls to the judge that led to it."""

    rating: Rating
    agreements: Sequence[float]  # between the judge and people, in each call that gave a ranking
    calls: int
    prompts: int  # distinct ones, among the calls that gave a ranking

    @property
    def margin(self) -> float:
        """Half the rating's interval. Calls on one prompt share an output, so they count as one."""
        repeats = len(self.agreements) / self.prompts if self.prompts else 1
        return 1.96 * self.rating.sigma * math.sqrt(repeats)

    def metrics(self, board: Board, sure_at: float) -> dict[str, float]:
        mu, sigma = self.rating
        low, high = mu - self.margin, mu + self.margin
        # Rank it with the board's mean deviation, so that having few calls is no handicap.
        penalty = 3 * fmean(rating.sigma for rating in board.values())

        def rank(value: float) -> int:
            return 1 + sum(rating.score > value - penalty for rating in board.values())

        metrics = {"rating": mu, "rating_low": low, "rating_high": high, "score": mu - penalty}
        metrics |= {"rank": rank(mu), "rank_low": rank(high), "rank_high": rank(low)}
        metrics |= {"calls": self.calls, "unusable_calls": self.calls - len(self.agreements)}
        metrics["sure"] = float(sigma < sure_at)
        if self.agreements:
            metrics |= Jackknife.mean(self.agreements, (-1, 1)).named("agreement")
        return metrics

    def lead_over(self, other: "Placement") -> Estimate:
        lead = self.rating.mu - other.rating.mu
        margin = math.hypot(self.margin, other.margin)
        return Estimate(lead, lead - margin, lead + margin)


def draw_comparisons(
    outputs: Sequence[RatedOutput], board: Board, settings: LeaderboardSettings, seed: int
) -> list[Comparison]:
    """Draw sets of one prompt's outputs that people ranked much as the leaderboard does.

    A prompt gives at most as many sets as it has outputs.
    """
    by_prompt: dict[str, dict[str, RatedOutput]] = defaultdict(dict)
    for output in outputs:
        if output.system in board and output.human is not None:
            by_prompt[output.prompt].setdefault(output.system, output)
    comparisons, rng = list[Comparison](), Random(seed)
    for _, rated in sorted(by_prompt.items()):
        systems, kept = sorted(rated), {}
        for _ in range(20 * len(systems) if len(systems) > 1 else 0):
            chosen = tuple(sorted(rng.sample(systems, min(settings.opponents, len(systems)))))
            human_scores = [rated[name].human or 0.0 for name in chosen]
            if spearman(human_scores, [board[name].mu for name in chosen]) > settings.min_agreement:
                kept[chosen] = [rated[name] for name in chosen]
                if len(kept) == len(systems):
                    break
        comparisons += kept.values()
    rng.shuffle(comparisons)
    return comparisons


def blend(before: Rating, after: Rating, trust: float) -> Rating:
    """Apply the share `trust` of an update to a rating.

    The variances' weights are normalized, or an untrusted judge would still make it surer.
    """
    weight = trust**2 / (trust**2 + (1 - trust) ** 2)
    variance = weight * after.sigma**2 + (1 - weight) * before.sigma**2
    return Rating(trust * after.mu + (1 - trust) * before.mu, math.sqrt(variance))


def place_model(
    entrant: Entrant,
    judge: Judge,
    pool: Sequence[Comparison],
    board: Board,
    settings: LeaderboardSettings,
    seed: int,
) -> Placement:
    """Update a new rating from one comparison after another, until it is sure or they run out."""
    rating, calls, rng = Rating(), 0, Random(seed)
    agreements = []
    opponents = [[board[output.system] for output in comparison] for comparison in pool]
    strength = np.array([fmean(opponent.mu for opponent in group) for group in opponents])
    prompts = np.array([comparison[0].prompt for comparison in pool])
    uses, judged = np.zeros(len(pool)), set()  # of each one's prompt; infinite once itself used
    for _ in pool:
        if calls == settings.max_rounds or rating.sigma < settings.sure_at:
            break
        distance = np.abs(strength - rating.mu) * settings.matching
        nearest = np.lexsort([distance, uses])[:_LOOKAHEAD]
        best = nearest[0]
        uses += prompts == prompts[best]
        uses[best] = np.inf
        if not (new_output := entrant([pool[index] for index in nearest])):
            continue
        outputs = [*pool[best], new_output]
        order = rng.sample(range(len(outputs)), len(outputs))  # against a bias for one position
        calls += 1
        if (shuffled_scores := judge([outputs[index] for index in order])) is not None:
            scores = [shuffled_scores[position] for position in np.argsort(order)]
            judged.add(prompts[best])
            agreements.append(spearman(scores[:-1], [old.human or 0.0 for old in pool[best]]))
            trust = float(expit(_TRUST_SLOPE * agreements[-1])) if settings.correction else 1.0
            rating = blend(rating, free_for_all([*opponents[best], rating], scores)[-1], trust)
    return Placement(rating, agreements, calls, len(judged))
