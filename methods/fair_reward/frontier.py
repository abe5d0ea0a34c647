"""Fit both posteriors at every penalty, and choose the best one that is fair enough."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from threadpoolctl import threadpool_limits

from headwater.methods.fair_reward.matched_gibbs import Problem, initial_matching, sample_chain
from headwater.methods.fair_reward.metrics import measure, r_hat
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.methods.fair_reward.variational import fit_variational
from headwater.models.serving.predictions import posterior_scores
from headwater.progress import Progress
from headwater.stats.intervals import Floats

_MAX_PAIRS = 2000  # in a matching
_CHAINS = 2  # for each penalty
_DRAWS = 200  # that a posterior is thinned to, roughly


@dataclass(frozen=True)
class Dataset:
    inputs: Floats  # [rows, features]
    labels: Floats
    groups: Floats  # 0, 1, or NaN where it is unknown


@dataclass(frozen=True)
class Posterior:
    method: str
    penalty: float
    draws: Floats  # [draws, features + 1]
    elbo: float
    diagnostics: dict[str, float]

    def scores(self, data: Dataset) -> Floats:
        return posterior_scores({"draws": self.draws}, data.inputs)["score"]

    def evaluate(self, data: Dataset) -> dict[str, float]:
        return measure(self.scores(data), data.labels, data.groups)


def problem_of(data: Dataset) -> Problem:
    """Set up the posterior with no penalty, matching equally many first rows of each group."""
    first, second = (np.flatnonzero(data.groups == group) for group in (0, 1))
    pairs = min(len(first), len(second), _MAX_PAIRS)
    inputs = np.pad(data.inputs, ((0, 0), (0, 1)), constant_values=1)
    return Problem(inputs, data.labels, first[:pairs], second[:pairs], 0.0)


def fit_frontier(data: Dataset, settings: FairRewardSettings, seed: int) -> list[Posterior]:
    """Return the matched and then the variational posterior for each penalty, lowest first."""
    penalties, posteriors = sorted(set(settings.penalties)), []
    progress = Progress("Sampling the posteriors", len(penalties))
    with threadpool_limits(1):  # so that the bits do not depend on the number of cores
        unpenalized, partners, costs = problem_of(data), None, None
        if settings.matching_temperature:
            partners, distances = initial_matching(unpenalized)
            costs = distances / settings.matching_temperature
        for penalty in penalties:
            problem = replace(unpenalized, penalty=penalty)
            rngs = (np.random.default_rng([seed, chain]) for chain in range(_CHAINS))
            chains = [sample_chain(problem, partners, costs, settings.sweeps, rng) for rng in rngs]
            diagnostics = {
                "r_hat": r_hat(np.stack([chain.draws for chain in chains])),
                "acceptance": fmean(chain.acceptance for chain in chains),
            }
            if costs is not None:
                diagnostics["matching_acceptance"] = fmean(chain.swap_rate for chain in chains)
            pooled = np.concatenate([chain.draws for chain in chains])
            draws = pooled[:: max(1, len(pooled) // _DRAWS)]
            elbo = problem.evidence_bound(draws, fmean(chain.entropy for chain in chains))
            posteriors.append(Posterior("matched", penalty, draws, elbo, diagnostics))
            draws, entropy = fit_variational(problem, _DRAWS, seed)
            elbo = problem.evidence_bound(draws, entropy)
            posteriors.append(Posterior("variational", penalty, draws, elbo, {}))
            progress.advance()
    return posteriors


def choose(posteriors: Sequence[Posterior], validation: Dataset, tolerance: float) -> Posterior:
    """Return the posterior with the best ELBO within the tolerance, or else the nearest."""

    def rank(posterior: Posterior) -> tuple[float, float]:
        return max(posterior.evaluate(validation)["parity_gap"], tolerance), -posterior.elbo

    return min(posteriors, key=rank)
