"""Preference elicitation after Eichelbeck et al. (OpenReview ra7CSHcVCv).

A Gaussian process is fitted to comparisons by Laplace's method (Chu and Ghahramani, 2005). The next
question is the one whose answer tells most about the utility (Houlsby et al., 2011).
"""

import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import cdist
from scipy.special import entr, log_ndtr, ndtr
from threadpoolctl import threadpool_limits

from headwater.models.serving.predictions import latent_points, utilities
from headwater.models.weights import Tensors
from headwater.stats.intervals import Floats

_CANDIDATE_PAIRS = 500
_VARIANCE = 16.0  # so that a clear preference can outweigh the noise
_NOISE = np.sqrt(2)  # the standard deviation of a difference, from 1 on each item
_NEWTON_STEPS = 15
# Times the root of the number of dimensions. The answers choose one by its evidence.
_LENGTHS = (2.0, 1.0)


class Utility:
    """A Gaussian process fitted to `comparisons`, [pairs, 2, features] with the chosen item first.

    Its prior mean is linear: `slopes` times a scale, which starts at 1 ± 1 and is learned with the
    rest. Nothing else affects the fit, so a resumed session goes on as an unbroken one would.
    """

    def __init__(self, space: Tensors, comparisons: Floats, slopes: Floats | None = None) -> None:
        items = comparisons.reshape(2 * len(comparisons), comparisons.shape[-1])
        slopes = np.zeros(items.shape[1]) if slopes is None else slopes
        with threadpool_limits(1):  # so that the bits do not depend on the number of cores
            fits = [_fit(space, items, slopes, length) for length in _LENGTHS]
        _, self.tensors = max(fits, key=lambda fit: fit[0])

    @property
    def prior_scale(self) -> float:
        """The posterior mean of the prior's scale."""
        return 1 + float(self.tensors["prior_means"] @ self.tensors["pulls"])

    def predict(self, items: Floats) -> dict[str, Floats]:
        """Return each item's posterior mean as `utility`, and standard deviation as `spread`."""
        return utilities(self.tensors, items)

    def differences(self, pairs: Floats) -> tuple[Floats, Floats]:
        """Return the mean and variance of the first item's lead in each of [pairs, 2, features]."""
        tensors, (first, second) = self.tensors, pairs.swapaxes(0, 1)
        a, b = (latent_points(tensors, side) / tensors["lengths"] for side in (first, second))
        known = tensors["points"] / tensors["lengths"]
        prior_lead = (first - second) @ tensors["slopes"]
        cross = _kernel(a, known) - _kernel(b, known) + np.outer(prior_lead, tensors["prior_means"])
        before = 2 * _VARIANCE * (1 - np.exp(-((a - b) ** 2).sum(1) / 2)) + prior_lead**2
        variance = before - (cross @ tensors["shrinkage"] * cross).sum(1)
        return prior_lead + cross @ tensors["pulls"], variance.clip(0)

    def value_of_asking(self, pairs: Floats) -> Floats:
        """Return the mutual information, in bits, between each pair's answer and the utility."""
        lead, variance = self.differences(pairs)
        lead, variance = lead / _NOISE, variance / _NOISE**2
        chance, width = ndtr(lead / np.sqrt(1 + variance)), np.pi * np.log(2) / 2
        if_known = np.sqrt(width / (variance + width)) * np.exp(-(lead**2) / 2 / (variance + width))
        return np.asarray((entr(chance) + entr(1 - chance)) / np.log(2) - if_known)

    def next_pair(self, items: Floats, excluded: Floats, rng: Generator) -> tuple[int, int] | None:
        """Return the indices of the best pair to ask about, or None if all are `excluded`."""
        count, seen = len(items), {frozenset(map(bytes, pair)) for pair in excluded}
        if count * (count - 1) <= 2 * _CANDIDATE_PAIRS:
            pairs = rng.permutation(np.transpose(np.triu_indices(count, 1)))
        else:
            pairs = rng.integers(count, size=(_CANDIDATE_PAIRS, 2))
        keys = (frozenset(map(bytes, items[pair])) for pair in pairs)
        pairs = pairs[[len(key) == 2 and key not in seen for key in keys]]
        if not len(pairs):
            return None
        best = pairs[self.value_of_asking(items[pairs]).argmax()]
        first, second = rng.permutation(best)  # the likelier choice has no fixed side
        return int(first), int(second)


def _kernel(first: Floats, second: Floats) -> Floats:
    return np.asarray(_VARIANCE * np.exp(-cdist(first, second, "sqeuclidean") / 2))


def _fit(space: Tensors, items: Floats, slopes: Floats, length: float) -> tuple[float, Tensors]:
    """Return the log evidence, and the posterior as `utilities` takes it.

    Newton's method finds the mode of the chosen items' leads. Every second item was chosen.
    """
    points, identity = latent_points(space, items), np.eye(len(items) // 2)
    lengths = np.full(points.shape[1], length * np.sqrt(points.shape[1]))
    contrast = np.kron(identity, [1, -1]) / _NOISE  # from the items' utilities to the leads
    prior_means = items @ slopes
    kernel = _kernel(points / lengths, points / lengths) + np.outer(prior_means, prior_means)
    covariance = contrast @ kernel @ contrast.T
    leads = mean = contrast @ prior_means
    for _ in range(_NEWTON_STEPS):
        gradient = np.exp(-(leads**2) / 2 - log_ndtr(leads)) / np.sqrt(2 * np.pi)
        curvature = gradient * (gradient + leads)
        system = identity + curvature[:, None] * covariance
        pulls = np.linalg.solve(system, curvature * (leads - mean) + gradient)
        leads = mean + covariance @ pulls
    evidence = log_ndtr(leads).sum() - (pulls @ (leads - mean) + np.linalg.slogdet(system)[1]) / 2
    fitted = {
        "points": points,
        "lengths": lengths,
        "variance": np.array([_VARIANCE]),
        "slopes": slopes,
        "prior_means": prior_means,
        "pulls": pulls @ contrast,
        "shrinkage": contrast.T @ np.linalg.solve(system, np.diag(curvature)) @ contrast,
    }
    return float(evidence), dict(space) | fitted
