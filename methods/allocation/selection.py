"""Choose the segments with the largest estimated effects, and estimate what the choice may lose.

Follows "Good Allocations from Bad Estimates" (arXiv 2601.05597): only segments near the cut can be
misplaced, and each costs little, so errors of about sqrt(e) lose a share e of the value. The
regrets, the suggested budget and the row counts are not in the paper.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from headwater.methods.allocation.effects import Segment
from headwater.methods.allocation.settings import AllocationSettings
from headwater.stats.intervals import Clusters, Floats

_GAMMA = 0.5  # the accuracy that suffices for choosing is this times the root of the tolerance
_FAILURE_PROBABILITY = 0.05  # that the sample sizes or the bound on regret are wrong
_CROWDED = 1.6  # the cut is crowded if this many times an even share of the segments lie near it
_DRAWS = 2000


def samples_needed(accuracy: float, failure: float) -> int:
    """Return Hoeffding's sample size for one mean of outcomes between 0 and 1."""
    return math.ceil(math.log(2 / failure) / (2 * accuracy**2))


def rank(effects: Floats, seed: int) -> Clusters:
    """Return indices, largest effect first. Ties fall at random, so that names decide nothing."""
    return np.lexsort([np.random.default_rng(seed).random(len(effects)), -effects])


def regret_bound(lows: Floats, highs: Floats, budget: int) -> float:
    """Return the most that the first `budget` can lose to another set, if every interval holds."""
    worst = np.concatenate([lows[:budget], highs[budget:]])
    return float(np.sort(worst)[-budget:].sum() - lows[:budget].sum())


def allocate(
    segments: Sequence[Segment], settings: AllocationSettings, seed: int
) -> tuple[dict[str, float], list[dict[str, Any]]]:
    """Return the metrics, and every segment in rank order with its 95% interval."""
    sign = 1 if settings.choose == "highest" else -1
    count = len(segments)
    budget = settings.budget or max(1, round(0.3 * count))
    order = rank(sign * np.array([segment.effect for segment in segments]), seed)
    ranked = [segments[index] for index in order]
    columns = np.array([[sign * s.effect, s.standard_error, s.rows, s.dof] for s in ranked])
    effects, errors, rows, dof = columns.T

    failure = _FAILURE_PROBABILITY / count  # Bonferroni, so that all the intervals hold together
    margins = stdtrit(dof, 1 - failure / 2) * errors
    shrunk, regrets = _shrink(effects, errors, seed)
    nearby = [k for k in range(1, count) if abs(k - budget) <= max(1, budget // 4)]
    suggested = min(nearby, key=lambda k: (round(regrets[k - 1] / k, 12), abs(k - budget)))
    coarse, spread = _GAMMA * math.sqrt(settings.tolerance), float(np.ptp(effects))
    near_the_cut = int((np.abs(effects - effects[budget - 1]) <= coarse * spread).sum())
    row_margin = ndtri(1 - failure / 2) * float(np.median(errors * np.sqrt(rows)))

    def rows_needed(accuracy: float) -> int:
        return math.ceil((row_margin / (accuracy * spread)) ** 2) if spread else 0

    metrics = {
        "segments": count,
        "budget": budget,
        "mean_effect": sign * float(effects[:budget].mean()),
        "shrunk_mean_effect": sign * float(shrunk[:budget].mean()),
        "random_mean_effect": sign * float(effects.mean()),
        "regret_bound": regret_bound(effects - margins, effects + margins, budget) / budget,
        "expected_regret": float(regrets[budget - 1]) / budget,
        "suggested_budget": suggested,
        "suggested_expected_regret": float(regrets[suggested - 1]) / suggested,
        "near_the_cut": near_the_cut,
        "crowded": float(near_the_cut > max(2, _CROWDED * 2 * coarse * count)),
        "rows_per_segment": float(np.median(rows)),
        "rows_to_allocate": rows_needed(coarse),
        "rows_to_estimate": rows_needed(settings.tolerance),
        "samples_to_allocate": samples_needed(coarse, failure),
        "samples_to_estimate": samples_needed(settings.tolerance, failure),
    }
    return metrics, [
        {"segment": segment.name, "chosen": position < budget, "rows": segment.rows}
        | segment.interval().named("effect")
        for position, segment in enumerate(ranked)
    ]


def _shrink(effects: Floats, errors: Floats, seed: int) -> tuple[Floats, Floats]:
    """Return the effects shrunk towards their mean, and the expected regret at each budget.

    The largest estimates are large partly by luck. The true effects are taken to be normal, with
    the variance that the noise leaves unexplained.
    """
    unexplained = float(effects.var(ddof=1) - np.square(errors).mean())
    prior_variance = max(unexplained, 0.05 * float(effects.var()))
    weights = prior_variance / np.maximum(prior_variance + np.square(errors), 1e-300)
    shrunk = effects.mean() + weights * (effects - effects.mean())
    rng = np.random.default_rng(seed)
    draws = rng.normal(shrunk, np.sqrt(weights) * errors, (_DRAWS, len(effects)))
    return shrunk, (-np.sort(-draws).cumsum(1) - draws.cumsum(1)).mean(0)
