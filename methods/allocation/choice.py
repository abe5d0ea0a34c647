"""Choose the segments with the largest estimates, and say what that may cost.

After "Good Allocations from Bad Estimates" (arXiv 2601.05597). Only segments near the cut can be
misplaced, and each costs little, so errors of about sqrt(e) lose a share e of the value.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from headwater.methods.allocation.effects import Segment
from headwater.methods.allocation.settings import AllocationSettings
from headwater.stats.intervals import Clusters, Floats

GAMMA = 0.5  # the accuracy that suffices is this times the root of the tolerance
_CROWDED = 1.6  # times an even share of the segments
_DRAWS = 2000


def samples_needed(accuracy: float, failure: float) -> int:
    """Hoeffding's bound, for one mean of outcomes between 0 and 1."""
    return math.ceil(math.log(2 / failure) / (2 * accuracy**2))


def choose(effects: Floats, seed: int) -> Clusters:
    """Their places, largest first. Ties fall at random, so that a name decides nothing."""
    return np.lexsort([np.random.default_rng(seed).random(len(effects)), -effects])


def regret_bound(lows: Floats, highs: Floats, budget: int) -> float:
    """The most that the first `budget` can lose to another set, if every interval holds."""
    worst = np.concatenate([lows[:budget], highs[budget:]])
    return float(np.sort(worst)[-budget:].sum() - lows[:budget].sum())


def allocate(
    segments: Sequence[Segment], settings: AllocationSettings, seed: int
) -> dict[str, Any]:
    sign, count = 1 if settings.choose == "highest" else -1, len(segments)
    budget = settings.budget or max(1, round(0.3 * count))
    ranked = [segments[at] for at in choose(sign * np.array([s.effect for s in segments]), seed)]
    effects, errors, rows, freedom = np.array(
        [[sign * s.effect, s.error, s.rows, s.freedom] for s in ranked]
    ).T
    failure = settings.failure / count  # so that all the intervals hold together
    reach = stdtrit(freedom, 1 - failure / 2) * errors
    believed, regrets = _expected(effects, errors, seed)
    nearby = [k for k in range(1, count) if abs(k - budget) <= max(1, budget // 4)]
    easiest = min(nearby, key=lambda k: (round(regrets[k - 1] / k, 12), abs(k - budget)))
    coarse, spread = GAMMA * math.sqrt(settings.tolerance), float(np.ptp(effects))
    near_the_cut = int((np.abs(effects - effects[budget - 1]) <= coarse * spread).sum())
    noise = float(np.median(errors * np.sqrt(rows)))  # of one row

    def rows_needed(accuracy: float) -> int:
        return (
            math.ceil((ndtri(1 - failure / 2) * noise / (accuracy * spread)) ** 2) if spread else 0
        )

    metrics = {
        "segments": count,
        "budget": budget,
        "mean_effect": sign * float(effects[:budget].mean()),
        "shrunk_mean_effect": sign * float(believed[:budget].mean()),
        "random_mean_effect": sign * float(effects.mean()),
        "regret_bound": regret_bound(effects - reach, effects + reach, budget) / budget,
        "expected_regret": float(regrets[budget - 1]) / budget,
        "suggested_budget": easiest,
        "suggested_expected_regret": float(regrets[easiest - 1]) / easiest,
        "near_the_cut": near_the_cut,
        "crowded": float(near_the_cut > max(2, _CROWDED * 2 * coarse * count)),
        "rows_per_segment": float(np.median(rows)),
        "rows_to_allocate": rows_needed(coarse),
        "rows_to_estimate": rows_needed(settings.tolerance),
        "samples_to_allocate": samples_needed(coarse, failure),
        "samples_to_estimate": samples_needed(settings.tolerance, failure),
    }
    halves = stdtrit(freedom, 0.975) * errors
    listed = [
        {"segment": own.name, "chosen": at < budget, "rows": own.rows, "effect": own.effect}
        | {"effect_low": own.effect - float(half), "effect_high": own.effect + float(half)}
        for at, (own, half) in enumerate(zip(ranked, halves, strict=True))
    ]
    return {"metrics": metrics, "segments": listed}


def _expected(effects: Floats, errors: Floats, seed: int) -> tuple[Floats, Floats]:
    """Each effect shrunk towards the mean, and the expected regret at each budget.

    The largest estimates are large partly by luck. The true effects are taken to be normal, with
    the variance that the noise leaves unexplained.
    """
    between = max(
        float(effects.var(ddof=1) - np.square(errors).mean()), 0.05 * float(effects.var())
    )
    trust = between / np.maximum(between + np.square(errors), 1e-300)
    believed = effects.mean() + trust * (effects - effects.mean())
    draws = np.random.default_rng(seed).normal(
        believed, np.sqrt(trust) * errors, (_DRAWS, len(effects))
    )
    return believed, (-np.sort(-draws).cumsum(1) - draws.cumsum(1)).mean(0)
