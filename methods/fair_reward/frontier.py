"""Fit both posteriors at every penalty, and take the best that is fair enough."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from headwater.methods.fair_reward.matched import Problem, first_matching, sample
from headwater.methods.fair_reward.measures import measures, r_hat
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.methods.fair_reward.variational import fit_variational
from headwater.models.serving.predictions import posterior_scores
from headwater.progress import Progress
from headwater.stats.intervals import Floats

_MAX_PAIRS, _DRAWS = 2000, 200


@dataclass(frozen=True)
class Cases:
    inputs: Floats
    labels: Floats
    groups: Floats  # 0, 1, or NaN


@dataclass(frozen=True)
class Posterior:
    method: str
    penalty: float
    draws: Floats
    diagnostics: dict[str, float]

    def scores(self, cases: Cases) -> Floats:
        return posterior_scores({"draws": self.draws}, cases.inputs)["score"]

    def on(self, cases: Cases) -> dict[str, float]:
        return measures(self.scores(cases), cases.labels, cases.groups)


def problem_of(cases: Cases) -> Problem:
    """A matching needs groups of one size, so it has the first so many rows of each."""
    first, second = (np.flatnonzero(cases.groups == own) for own in (0, 1))
    pairs, inputs = (
        min(len(first), len(second), _MAX_PAIRS),
        np.pad(cases.inputs, ((0, 0), (0, 1)), constant_values=1),
    )
    return Problem(inputs, cases.labels, first[:pairs], second[:pairs], 0.0)


def fit_frontier(cases: Cases, settings: FairRewardSettings, seed: int) -> list[Posterior]:
    penalties, found = sorted(set(settings.penalties)), []
    progress = Progress("Sampling the posteriors", len(penalties))
    with threadpool_limits(1):  # so that the bits do not depend on the number of cores
        partners, distances = first_matching(unweighted := problem_of(cases))
        costs = distances / settings.matching_temperature
        for penalty in penalties:
            problem = replace(unweighted, penalty=penalty)
            dice = (np.random.default_rng([seed, chain]) for chain in range(settings.chains))
            chains = [sample(problem, partners, costs, settings.sweeps, own) for own in dice]
            draws = np.stack([chain.draws for chain in chains])
            diagnostics = {
                "r_hat": r_hat(draws),
                "acceptance": float(np.mean([chain.accepted for chain in chains])),
                "matching_acceptance": float(np.mean([chain.swapped for chain in chains])),
            }
            pooled = np.concatenate(list(draws))
            found.append(
                Posterior("matched", penalty, pooled[:: max(1, len(pooled) // _DRAWS)], diagnostics)
            )
            found.append(
                Posterior("variational", penalty, fit_variational(problem, _DRAWS, seed), {})
            )
            progress.advance()
    return found


def choose(posteriors: Sequence[Posterior], validation: Cases, tolerance: float) -> Posterior:
    """If none is within the tolerance, the one that comes nearest."""

    def rank(posterior: Posterior) -> tuple[float, float]:
        found = posterior.on(validation)
        return max(found["parity_gap"], tolerance), found["log_loss"]

    return min(posteriors, key=rank)
