"""FedMC (OpenReview rxwwncarWj): local kernel PCA, a shared dictionary, and new points from it.

The target is anchored at the point itself, so that no noise means no move. README.md lists the
other departures.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from headwater.stats.intervals import Clusters, Floats

BASIS_POINTS = 32  # the most shared points, in whose terms the components are given
SITE_PATCHES = 5  # the most clusters whose geometry a site describes

_MAX_POINTS = 500  # of a cluster, for its eigenvectors
_STEPS, _DAMPING = 8, 1e-2  # of Levenberg-Marquardt


@dataclass(frozen=True)
class RbfKernel:
    gamma: float

    def __call__(self, points: Floats, others: Floats) -> Floats:
        return np.asarray(np.exp(-self.gamma * cdist(points, others, "sqeuclidean")))

    def jacobian(self, points: Floats, basis: Floats) -> Floats:
        """Return the kernel's derivatives in the points, [points, basis, width]."""
        return 2 * self.gamma * self(points, basis)[..., None] * (basis - points[:, None])


@dataclass(frozen=True)
class Patches:
    """The geometry of a site's clusters, or of the dictionary's regions."""

    centres: Floats  # [patches, width]
    sizes: Floats  # [patches]
    variances: Floats  # [patches, components]
    directions: Floats  # [patches, components, basis]: inner products with the basis points


def cluster(points: Floats, count: int) -> Clusters:
    count = max(1, min(count, len(np.unique(points, axis=0))))
    return np.asarray(KMeans(count, n_init=3, random_state=0).fit_predict(points))


def kernel_pca(
    points: Floats, basis: Floats, kernel: RbfKernel, rank: int
) -> tuple[Floats, Floats]:
    """Run centred kernel PCA on a subsample, and return the top variances and directions.

    A direction is given by its inner products with the `basis` points, which all sites share. Both
    results are padded with zeros to `rank`.
    """
    points = points[:: 1 + len(points) // _MAX_POINTS]
    gram = kernel(points, points)
    values, vectors = np.linalg.eigh(gram - gram.mean(0) - gram.mean(1)[:, None] + gram.mean())
    kept = np.flatnonzero(values > 1e-9)[::-1][:rank]
    variances, directions = np.zeros(rank), np.zeros((rank, len(basis)))
    variances[: len(kept)] = values[kept] / len(points)
    directions[: len(kept)] = (vectors[:, kept] / np.sqrt(values[kept])).T @ kernel(points, basis)
    return variances, directions


def fuse(patches: Patches, regions: int) -> Patches:
    """Build the dictionary, by averaging the patches that fall in each of up to `regions`."""
    region_of, fused = cluster(patches.centres, regions), []
    for region in np.unique(region_of):
        inside = region_of == region
        centres, sizes, variances, directions = (array[inside] for array in vars(patches).values())
        weights = sizes[:, None] * variances
        # An eigenvector's sign is arbitrary, so each is aligned with the heaviest patch's.
        heaviest = directions[weights.argmax(0), np.arange(weights.shape[1])]
        signs = np.where((directions * heaviest).sum(-1) < 0, -1, 1)
        size, total = sizes.sum(), weights.sum(0)
        mean = ((weights * signs)[..., None] * directions).sum(0) / total.clip(1e-300)[:, None]
        fused.append((sizes @ centres / size, size, total / size, mean))
    return Patches(*map(np.array, zip(*fused, strict=True)))


def calibrate(
    points: Floats, noise: Floats, dictionary: Patches, basis: Floats, kernel: RbfKernel
) -> Floats:
    """Move each point by `noise` standard deviations along its region's components."""
    if len(points) > 256:  # to bound the Jacobian's size
        halves = zip(np.array_split(points, 2), np.array_split(noise, 2), strict=True)
        return np.vstack([calibrate(*half, dictionary, basis, kernel) for half in halves])
    region = cdist(points, dictionary.centres).argmin(1)
    steps = noise * np.sqrt(dictionary.variances[region])
    target = kernel(points, basis) + np.einsum("pc,pcb->pb", steps, dictionary.directions[region])
    for _ in range(_STEPS):  # Levenberg-Marquardt takes the shortest way to the target
        jacobian, residual = kernel.jacobian(points, basis), target - kernel(points, basis)
        gram = jacobian @ jacobian.mT
        damping = _DAMPING * gram.trace(axis1=1, axis2=2) / len(basis) + 1e-12
        damped = gram + damping[:, None, None] * np.eye(len(basis))
        moved = points + (np.linalg.solve(damped, residual[..., None]).mT @ jacobian)[:, 0]
        is_better = ((target - kernel(moved, basis)) ** 2).sum(1) < (residual**2).sum(1)
        points = np.where(is_better[:, None], moved, points)
    return points
