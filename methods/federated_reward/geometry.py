"""Federated manifold calibration: local kernel PCA, a shared dictionary, and new points from it.

After FedMC (OpenReview rxwwncarWj). The target is anchored at the point itself, so that no noise
means no move. docs/scorers.md lists the departures.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from headwater.stats.intervals import Clusters, Floats

_MAX_POINTS = 500  # of a cluster, for its eigenvectors
_STEPS, _DAMPING = 8, 1e-2


@dataclass(frozen=True)
class Kernel:
    gamma: float

    def __call__(self, some: Floats, others: Floats) -> Floats:
        return np.asarray(np.exp(-self.gamma * cdist(some, others, "sqeuclidean")))

    def slopes(self, points: Floats, basis: Floats) -> Floats:
        """[points, basis, width]"""
        return 2 * self.gamma * self(points, basis)[..., None] * (basis - points[:, None])


@dataclass(frozen=True)
class Patches:
    """Clusters at a site, or the regions of the dictionary."""

    centres: Floats  # [patches, width]
    sizes: Floats  # [patches]
    variances: Floats  # [patches, components]
    directions: (
        Floats  # [patches, components, basis]: each component's product with each basis point
    )


def cluster(points: Floats, count: int) -> Clusters:
    count = max(1, min(count, len(np.unique(points, axis=0))))
    return np.asarray(KMeans(count, n_init=3, random_state=0).fit_predict(points))


def components(points: Floats, basis: Floats, kernel: Kernel, count: int) -> tuple[Floats, Floats]:
    """The variances and directions of centred kernel PCA. Those that it lacks are zero."""
    gram = kernel(points := points[:: 1 + len(points) // _MAX_POINTS], points)
    centred = gram - gram.mean(0) - gram.mean(1)[:, None] + gram.mean()
    values, vectors = np.linalg.eigh(centred)
    kept = np.flatnonzero(values > 1e-9)[::-1][:count]
    variances, directions = np.zeros(count), np.zeros((count, len(basis)))
    variances[: len(kept)] = values[kept] / len(points)
    directions[: len(kept)] = (vectors[:, kept] / np.sqrt(values[kept])).T @ kernel(points, basis)
    return variances, directions


def fuse(patches: Patches, regions: int) -> Patches:
    """The dictionary. An eigenvector's sign is arbitrary, so each is turned to the heaviest's."""
    region_of, fused = cluster(patches.centres, regions), []
    for region in np.unique(region_of):
        centres, sizes, variances, directions = (
            own[region_of == region] for own in vars(patches).values()
        )
        weights = sizes[:, None] * variances
        heaviest = directions[weights.argmax(0), np.arange(weights.shape[1])]
        signs = np.where((directions * heaviest).sum(-1) < 0, -1, 1)
        mean = ((weights * signs)[..., None] * directions).sum(0) / weights.sum(0).clip(1e-300)[
            :, None
        ]
        fused.append(
            (sizes @ centres / sizes.sum(), sizes.sum(), weights.sum(0) / sizes.sum(), mean)
        )
    return Patches(*map(np.array, zip(*fused, strict=True)))


def calibrate(
    points: Floats, noise: Floats, dictionary: Patches, basis: Floats, kernel: Kernel
) -> Floats:
    """Move each point by `noise` standard deviations along its region's components."""
    if len(points) > 256:
        halves = zip(np.array_split(points, 2), np.array_split(noise, 2), strict=True)
        return np.vstack([calibrate(*half, dictionary, basis, kernel) for half in halves])
    near = cdist(points, dictionary.centres).argmin(1)
    steps = noise * np.sqrt(dictionary.variances[near])
    target = kernel(points, basis) + np.einsum("pc,pcb->pb", steps, dictionary.directions[near])
    for _ in range(_STEPS):  # Levenberg and Marquardt's, which take the shortest way there
        slopes, miss = kernel.slopes(points, basis), target - kernel(points, basis)
        gram = slopes @ slopes.mT
        damping = _DAMPING * gram.trace(axis1=1, axis2=2) / len(basis) + 1e-12
        shares = np.linalg.solve(
            gram + damping[:, None, None] * np.eye(len(basis)), miss[..., None]
        )
        moved = points + (shares.mT @ slopes)[:, 0]
        is_better = ((target - kernel(moved, basis)) ** 2).sum(1) < (miss**2).sum(1)
        points = np.where(is_better[:, None], moved, points)
    return points
