"""The Information Bottleneck model of colour naming (Zaslavsky et al. 2018), in bits.

A naming system is [chips, words]: the chance of each word for each chip.
"""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import rel_entr, softmax

from headwater.stats.intervals import Floats

_PERCEPTUAL_VARIANCE = 64.0
_BETAS = 1 + np.concatenate([np.geomspace(255, 1, 12)[:-1], np.geomspace(1, 0.004, 45)])
_WORDS, _ITERATIONS = 48, 80


def information(joint: Floats) -> float:
    return max(float(rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum() / np.log(2)), 0.0)


class ColorSpace:
    def __init__(self, lab: Floats, prior: Floats) -> None:
        self.prior = prior
        self.meanings = softmax(
            -cdist(lab, lab, "sqeuclidean") / (2 * _PERCEPTUAL_VARIANCE), axis=1
        )

    def point(self, naming: Floats) -> tuple[float, float]:
        """Its complexity, I(M;W), and its accuracy, I(W;U)."""
        joint = self.prior[:, None] * naming
        return information(joint), information(joint.T @ self.meanings)

    @cached_property
    def bound(self) -> Floats:
        """[betas, 2]: the best systems' points, by annealing downwards. It starts at 48 words."""
        chips = np.linspace(0, len(self.prior) - 1, min(_WORDS, len(self.prior))).astype(int)
        naming, points = softmax(np.log(self.meanings[:, chips] + 1e-300), axis=1), []
        for beta in _BETAS:
            for _ in range(_ITERATIONS):
                joint = self.prior[:, None] * naming
                words = joint.sum(0) + 1e-300
                decoders = joint.T @ self.meanings / words[:, None]
                # The meanings' own entropy is the same for every word, and drops out.
                naming = softmax(
                    np.log(words) + beta * self.meanings @ np.log(decoders + 1e-300).T, axis=1
                )
            points.append(self.point(naming))
        return np.array(points)

    def efficiency_loss(self, naming: Floats) -> float:
        """How far it is from the bound, at the trade-off that suits it best. One word has none."""
        complexity, accuracy = self.point(naming)
        best = np.minimum(self.bound[:, 0] - _BETAS * self.bound[:, 1], 0)
        excess = complexity - _BETAS * accuracy - best
        return max(float(excess.min() / _BETAS[excess.argmin()]), 0.0)

    def distance(self, one: Floats, other: Floats) -> float:
        """gNID. It is 0 between a system and itself."""

        def shared(a: Floats, b: Floats) -> float:
            return information((self.prior[:, None] * a).T @ b)

        most = max(shared(one, one), shared(other, other))
        return 1 - shared(one, other) / most if most > 1e-12 else 0.0
