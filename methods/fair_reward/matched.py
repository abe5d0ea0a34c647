"""The matched Gibbs posterior, over the weights and over who is whose partner in the other group.

After OpenReview sIjFXzEOOH. It samples the stated model, which the published code does not.
docs/scorers.md lists the other departures.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import linear_sum_assignment, minimize
from scipy.spatial.distance import cdist
from scipy.special import expit

from headwater.stats.intervals import Floats

Indices = NDArray[np.int64]

_LEAPS = 5
_SWAP_ROUNDS = 10  # in a sweep; each offers every row one swap
_ACCEPTANCE = 0.8  # that warm-up tunes the step to


@dataclass(frozen=True)
class Problem:
    inputs: Floats  # [rows, features], with a column of ones last
    labels: Floats
    first: Indices  # equally many rows of each group
    second: Indices
    penalty: float

    def link(self, logits: Floats) -> tuple[Floats, Floats]:
        """The scores, and their slopes."""
        scores = expit(logits)
        return scores, scores * (1 - scores)

    def misfit(self, logits: Floats) -> float:
        return float(np.logaddexp(0, logits).sum() - self.labels @ logits)

    @property
    def stiffness(self) -> float:
        """Of each pair: lambda n / m."""
        return self.penalty * len(self.labels) / len(self.first)

    def energy(self, weights: Floats, partners: Indices) -> tuple[float, Floats]:
        """Minus the log density, but for the matching's prior, and its gradient."""
        scores, slopes = self.link(logits := self.inputs @ weights)
        ours, theirs = self.first, self.second[partners]
        gaps, pulls = scores[ours] - scores[theirs], scores - self.labels
        pulls[ours] += 2 * self.stiffness * gaps * slopes[ours]
        pulls[theirs] -= 2 * self.stiffness * gaps * slopes[theirs]
        value = self.misfit(logits) + self.stiffness * gaps @ gaps + weights @ weights / 2
        return float(value), pulls @ self.inputs + weights

    def curvature(self, weights: Floats, partners: Indices) -> Floats:
        """Gauss and Newton's."""
        leaning = self.link(self.inputs @ weights)[1][:, None] * self.inputs
        apart = leaning[self.first] - leaning[self.second[partners]]
        return leaning.T @ self.inputs + 2 * self.stiffness * apart.T @ apart + np.eye(len(weights))

    def mode(self, partners: Indices) -> Floats:
        start = np.zeros(self.inputs.shape[1])
        return np.asarray(minimize(self.energy, start, (partners,), "L-BFGS-B", jac=True).x)


@dataclass(frozen=True)
class Chain:
    draws: Floats  # [sweeps after warm-up, features]
    accepted: float  # of the moves of the weights
    swapped: float  # of those of the matching


def first_matching(problem: Problem) -> tuple[Indices, Floats]:
    """By optimal transport, within a label where it can be. And the distances, [first, second]."""
    distances = cdist(problem.inputs[problem.first], problem.inputs[problem.second])
    differ = problem.labels[problem.first, None] != problem.labels[problem.second]
    return linear_sum_assignment(distances + differ * (1 + 2 * distances.max()))[1], distances


def swap(
    partners: Indices,
    ours: Floats,
    theirs: Floats,
    stiffness: float,
    costs: Floats,
    random: np.random.Generator,
) -> float:
    """Metropolis, in place. Swaps that share no row are independent, so all are tried at once."""
    one, other = random.permutation(len(partners))[: len(partners) // 2 * 2].reshape(2, -1)

    def energy(rows: Indices, holders: Indices) -> Floats:
        return (
            stiffness * (ours[rows] - theirs[partners[holders]]) ** 2
            + costs[rows, partners[holders]]
        )

    rise = energy(one, other) + energy(other, one) - energy(one, one) - energy(other, other)
    taken = random.exponential(size=len(one)) > rise
    partners[one[taken]], partners[other[taken]] = partners[other[taken]], partners[one[taken]]
    return float(taken.mean())


def sample(
    problem: Problem,
    partners: Indices,
    costs: Floats | None,
    sweeps: int,
    random: np.random.Generator,
) -> Chain:
    """Hamiltonian moves of the weights, by turns with swaps. Without `costs` the matching stays."""
    partners, weights, step = partners.copy(), problem.mode(partners), 0.5
    draws, accepted, swapped = [], [], []
    for sweep in range(sweeps):
        if sweep in (0, sweeps // 8, sweeps // 4):  # the metric follows the chain during warm-up
            root = cholesky(problem.curvature(weights, partners), lower=True)
            whitening = solve_triangular(root, np.eye(len(root)), lower=True)
        if not sweep:  # chains must start apart, for R-hat to mean anything
            weights = weights + 2 * random.normal(size=len(weights)) @ whitening
        proposal, chance = _leap(problem, weights, partners, whitening, step, random)
        weights = proposal if (moved := random.random() < chance) else weights
        scores, rates = problem.link(problem.inputs @ weights)[0], [0.0]
        if costs is not None:
            both = scores[problem.first], scores[problem.second]
            rates = [
                swap(partners, *both, problem.stiffness, costs, random) for _ in range(_SWAP_ROUNDS)
            ]
        if sweep < sweeps // 2:
            step = min(step * np.exp((chance - _ACCEPTANCE) / np.sqrt(1 + sweep / 10)), 0.5)
        else:
            draws.append(weights)
            accepted.append(moved)
            swapped += rates
    return Chain(np.array(draws), float(np.mean(accepted)), float(np.mean(swapped)))


def _leap(
    problem: Problem,
    weights: Floats,
    partners: Indices,
    whitening: Floats,
    step: float,
    random: np.random.Generator,
) -> tuple[Floats, float]:
    """A proposal, and the chance of taking it."""
    step, momentum = step * random.uniform(0.5, 1.2), random.normal(size=len(weights))
    energy, slope = problem.energy(weights, partners)
    before = energy + momentum @ momentum / 2
    for _ in range(_LEAPS):
        momentum = momentum - step / 2 * (whitening @ slope)
        weights = weights + step * momentum @ whitening
        energy, slope = problem.energy(weights, partners)
        momentum = momentum - step / 2 * (whitening @ slope)
    gain = before - energy - momentum @ momentum / 2
    return weights, float(np.exp(np.minimum(0, np.nan_to_num(gain, nan=-np.inf))))
