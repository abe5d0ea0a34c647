"""The matched Gibbs posterior (OpenReview sIjFXzEOOH), over weights and a matching of two groups.

Without `partners`, the matching is always the best one for the weights: the k-th lowest scores of
the two groups are paired. README.md lists the departures from the paper.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.ndimage import uniform_filter1d
from scipy.optimize import linear_sum_assignment, minimize
from scipy.spatial.distance import cdist
from scipy.special import expit

from headwater.stats.intervals import Floats

Indices = NDArray[np.int64]

_LEAPFROG_STEPS = 5
_SWAP_ROUNDS = 10  # in a sweep; each offers every row one swap
_NEIGHBOURS = 8  # sorted pairs that trade partners freely, for the purpose of the curvature
_TARGET_ACCEPTANCE = 0.8  # that warm-up tunes the step size to


@dataclass(frozen=True)
class Problem:
    """Logistic regression, penalized where row `first[i]` scores unlike `second[partners[i]]`."""

    inputs: Floats  # [rows, features], with a column of ones last
    labels: Floats
    first: Indices  # equally many rows of each group
    second: Indices
    penalty: float

    def link(self, logits: Floats) -> tuple[Floats, Floats]:
        """Return the scores and their derivatives."""
        scores = expit(logits)
        return scores, scores * (1 - scores)

    def log_loss(self, logits: Floats) -> float:
        return float(np.logaddexp(0, logits).sum() - self.labels @ logits)

    @property
    def pair_weight(self) -> float:
        """The weight of one pair's squared gap, which is the paper's lambda n / m."""
        return self.penalty * len(self.labels) / len(self.first)

    def pairs(self, scores: Floats, partners: Indices | None) -> tuple[Indices, Indices]:
        """Return the rows of each group, in the order in which they are matched."""
        if partners is not None:
            return self.first, self.second[partners]
        return self.first[scores[self.first].argsort()], self.second[scores[self.second].argsort()]

    def energy(self, weights: Floats, partners: Indices | None) -> tuple[float, Floats]:
        """Return the negative log density, without the matching's prior, and its gradient."""
        scores, slopes = self.link(logits := self.inputs @ weights)
        first, second = self.pairs(scores, partners)
        gaps, logit_gradient = scores[first] - scores[second], scores - self.labels
        logit_gradient[first] += 2 * self.pair_weight * gaps * slopes[first]
        logit_gradient[second] -= 2 * self.pair_weight * gaps * slopes[second]
        value = self.log_loss(logits) + self.pair_weight * gaps @ gaps + weights @ weights / 2
        return float(value), logit_gradient @ self.inputs + weights

    def curvature(self, weights: Floats, partners: Indices | None) -> Floats:
        """Return the Gauss-Newton approximation of the energy's Hessian."""
        scores, slopes = self.link(self.inputs @ weights)
        jacobian, (first, second) = slopes[:, None] * self.inputs, self.pairs(scores, partners)
        gaps = jacobian[first] - jacobian[second]
        if partners is None:  # sorting undoes all of a move but what neighbours have in common
            gaps = uniform_filter1d(gaps, _NEIGHBOURS, axis=0)
        return (
            jacobian.T @ self.inputs + 2 * self.pair_weight * gaps.T @ gaps + np.eye(len(weights))
        )

    def evidence_bound(self, draws: Floats, entropy: float) -> float:
        """Return the unpenalized model's ELBO, given a posterior's entropy less the prior's."""
        energies = [self.log_loss(self.inputs @ draw) + draw @ draw / 2 for draw in draws]
        return float(entropy + draws.shape[1] / 2 - np.mean(energies))

    def mode(self, partners: Indices | None) -> Floats:
        start = np.zeros(self.inputs.shape[1])
        return np.asarray(minimize(self.energy, start, (partners,), "L-BFGS-B", jac=True).x)


@dataclass(frozen=True)
class Chain:
    draws: Floats  # [sweeps after warm-up, features]
    acceptance: float  # the share of the weights' proposals that were accepted
    swap_rate: float  # the share of the matching's
    entropy: float  # of a Gaussian with the energy's curvature, less that of the prior


def initial_matching(problem: Problem) -> tuple[Indices, Floats]:
    """Match by optimal transport, within a label where possible. Also return the distances."""
    distances = cdist(problem.inputs[problem.first], problem.inputs[problem.second])
    differ = problem.labels[problem.first, None] != problem.labels[problem.second]
    return linear_sum_assignment(distances + differ * (1 + 2 * distances.max()))[1], distances


def swap_partners(
    partners: Indices, first: Floats, second: Floats, weight: float, costs: Floats, rng: Generator
) -> float:
    """Try Metropolis swaps in place, given each group's scores. Return the share accepted."""
    # Swaps that share no row are independent, so all are tried at once.
    a, b = rng.permutation(len(partners))[: len(partners) // 2 * 2].reshape(2, -1)

    def energy(rows: Indices, donors: Indices) -> Floats:
        return (
            weight * (first[rows] - second[partners[donors]]) ** 2 + costs[rows, partners[donors]]
        )

    rise = energy(a, b) + energy(b, a) - energy(a, a) - energy(b, b)
    accepted = rng.exponential(size=len(a)) > rise
    partners[a[accepted]], partners[b[accepted]] = partners[b[accepted]], partners[a[accepted]]
    return float(accepted.mean())


def sample_chain(
    problem: Problem, partners: Indices | None, costs: Floats | None, sweeps: int, rng: Generator
) -> Chain:
    """Alternate Hamiltonian moves of the weights with swaps. Without `costs`, never swap."""
    partners, weights, step = copy(partners), problem.mode(partners), 0.5
    draws, moves, swap_rates = [], [], []
    for sweep in range(sweeps):
        if sweep in (0, sweeps // 8, sweeps // 4):  # the metric follows the chain during warm-up
            root = cholesky(problem.curvature(weights, partners), lower=True)
            whitening = solve_triangular(root, np.eye(len(root)), lower=True)
        if sweep == 0:  # chains must start apart, for R-hat to mean anything
            weights = weights + 2 * rng.normal(size=len(weights)) @ whitening
        proposal, probability = _leapfrog(problem, weights, partners, whitening, step, rng)
        weights = proposal if (moved := rng.random() < probability) else weights
        rates = [0.0]
        if partners is not None and costs is not None:
            scores = problem.link(problem.inputs @ weights)[0]
            pairs = scores[problem.first], scores[problem.second], problem.pair_weight
            rates = [swap_partners(partners, *pairs, costs, rng) for _ in range(_SWAP_ROUNDS)]
        if sweep < sweeps // 2:
            excess = probability - _TARGET_ACCEPTANCE
            step = min(step * np.exp(excess / np.sqrt(1 + sweep / 10)), 0.5)
        else:
            draws.append(weights)
            moves.append(moved)
            swap_rates += rates
    entropy = -float(np.log(root.diagonal()).sum())
    return Chain(np.array(draws), float(np.mean(moves)), float(np.mean(swap_rates)), entropy)


def _leapfrog(
    problem: Problem,
    weights: Floats,
    partners: Indices | None,
    whitening: Floats,
    step: float,
    rng: Generator,
) -> tuple[Floats, float]:
    """Return a Hamiltonian proposal, and the probability of accepting it."""
    step, momentum = step * rng.uniform(0.5, 1.2), rng.normal(size=len(weights))
    energy, gradient = problem.energy(weights, partners)
    before = energy + momentum @ momentum / 2
    for _ in range(_LEAPFROG_STEPS):
        momentum = momentum - step / 2 * (whitening @ gradient)
        weights = weights + step * momentum @ whitening
        energy, gradient = problem.energy(weights, partners)
        momentum = momentum - step / 2 * (whitening @ gradient)
    log_ratio = before - energy - momentum @ momentum / 2
    return weights, float(np.exp(np.minimum(0, np.nan_to_num(log_ratio, nan=-np.inf))))
