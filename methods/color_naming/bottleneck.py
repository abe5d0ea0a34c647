"""The Information Bottleneck model of colour naming (Zaslavsky et al., PNAS 2018), in bits.

A naming is a [chips, words] array: the probability of each word for each chip.
"""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import rel_entr, softmax

from headwater.stats.intervals import Floats

_PERCEPTUAL_VARIANCE = 64.0  # in squared CIELAB units
_BETAS = 1 + np.concatenate([np.geomspace(255, 1, 12)[:-1], np.geomspace(1, 0.004, 45)])
_INITIAL_WORDS = 48
_ITERATIONS = 80  # at each beta


def mutual_information(joint: Floats) -> float:
    return max(float(rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum() / np.log(2)), 0.0)


class ColorSpace:
    """Colour chips, each with a prior and a meaning: a Gaussian over the chips around it."""

    def __init__(self, lab: Floats, prior: Floats) -> None:
        self.prior = prior
        squared_distances = cdist(lab, lab, "sqeuclidean")
        self.meanings = softmax(-squared_distances / (2 * _PERCEPTUAL_VARIANCE), axis=1)

    def point(self, naming: Floats) -> tuple[float, float]:
        """Return the naming's complexity, I(M;W), and its accuracy, I(W;U)."""
        joint = self.prior[:, None] * naming
        return mutual_information(joint), mutual_information(joint.T @ self.meanings)

    @cached_property
    def bound(self) -> Floats:
        """The optimal namings' points, [betas, 2], found by annealing beta downwards."""
        count = len(self.prior)
        centres = np.linspace(0, count - 1, min(_INITIAL_WORDS, count)).astype(int)
        naming, points = softmax(np.log(self.meanings[:, centres] + 1e-300), axis=1), []
        for beta in _BETAS:
            for _ in range(_ITERATIONS):
                joint = self.prior[:, None] * naming
                word_prior = joint.sum(0) + 1e-300
                log_decoders = np.log(joint.T @ self.meanings / word_prior[:, None] + 1e-300)
                # A meaning's entropy is the same for every word, so it drops out of the KL term.
                naming = softmax(np.log(word_prior) + beta * self.meanings @ log_decoders.T, axis=1)
            points.append(self.point(naming))
        return np.array(points)

    def efficiency_loss(self, naming: Floats) -> float:
        """Return the distance from the bound, at the naming's best beta. One word scores 0."""
        complexity, accuracy = self.point(naming)
        optimum = np.minimum(self.bound[:, 0] - _BETAS * self.bound[:, 1], 0)
        excess = complexity - _BETAS * accuracy - optimum
        return max(float(excess.min() / _BETAS[excess.argmin()]), 0.0)

    def distance(self, one: Floats, other: Floats) -> float:
        """Return the generalized normalized information distance (gNID) between two namings."""

        def shared(a: Floats, b: Floats) -> float:
            return mutual_information((self.prior[:, None] * a).T @ b)

        scale = max(shared(one, one), shared(other, other))
        return 1 - shared(one, other) / scale if scale > 1e-12 else 0.0
