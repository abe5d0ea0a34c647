"""A t-SNE map, with the measurements that say how far to believe it.

After "t-SNE Exaggerates Clusters" (arXiv 2510.07746). Adding a constant to every squared distance
leaves t-SNE's affinities as they were, so it cannot see how strong a cluster is.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, nnls
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score
from threadpoolctl import threadpool_limits

from headwater.progress import Progress
from headwater.stats.intervals import Clusters, Floats

_MOST_GROUPS = 8
_NEIGHBOURS = 10
_SUSPECTS = 10  # points whose outlier number is worked out: those furthest from any other
_IMPOSTOR_SHARE = 0.1  # of the input's silhouette


@dataclass(frozen=True)
class Map:
    layouts: dict[str, Floats]  # tsne, pca, one_more and impostor, each [points, 2]
    groups: Clusters
    outlier: int  # the most extreme point of the input
    metrics: dict[str, float]


def draw_map(points: Floats, groups: Clusters | None, perplexity: float, seed: int) -> Map:
    """Without `groups`, they are the clusters that a reader would see in the plot."""
    with threadpool_limits(1):  # so that the picture does not depend on the number of cores
        return _draw(points, groups, min(perplexity, (len(points) - 1) / 3), seed % 2**32)


def _draw(points: Floats, groups: Clusters | None, perplexity: float, seed: int) -> Map:
    squares, pca = squared_distances(points), PCA(2, svd_solver="full").fit(points)
    flat, progress = pca.transform(points), Progress("Drawing maps", 3)

    def tsne(distances: Floats) -> Floats:
        """All start from one layout, so that they differ by their input alone."""
        start = np.vstack([flat, [0, 0]])[: len(distances)] / max(flat[:, 0].std(), 1e-12) * 1e-4
        options = {"metric": "precomputed", "init": start, "random_state": seed}
        # scikit-learn's least rate, 50, makes a small map chaotic: rounding alone would redraw it.
        model = TSNE(perplexity=perplexity, learning_rate=len(points) / 48, **options)
        # Its softmax underflows unless the least distance is taken off, which changes no affinity.
        least = squareform(distances, checks=False).min()
        rebased = np.maximum(distances - least, 0).astype(np.float32)
        layout = model.fit_transform(np.sqrt(rebased))[: len(points)]
        progress.advance()
        return np.asarray(layout, np.float64)

    plot = tsne(squares)
    if groups is None or not 1 < len(set(groups)) < len(points):
        groups = _seen_groups(plot, seed)
    impostor = impostor_of(squares, _constant_for(squares, groups))
    layouts = {
        "tsne": plot,
        "pca": flat,
        "one_more": tsne(squared_distances(np.vstack([points, points.mean(0)]))),
        "impostor": tsne(impostor),
    }
    nearest = np.sort(squares, axis=1)[:, 1]
    numbers = {int(at): outlier_number(points, at) for at in np.argsort(-nearest)[:_SUSPECTS]}
    outlier = max(numbers, key=numbers.__getitem__)
    metrics = {
        "points": len(points),
        "groups": len(set(groups)),
        "perplexity": perplexity,
        "pca_explained": float(pca.explained_variance_ratio_.sum()),
        "input.silhouette": silhouette(squares, groups),
        "input.outlier": numbers[outlier],
        "impostor_input.silhouette": silhouette(impostor, groups),
    }
    for name, layout in layouts.items():
        own = squared_distances(layout)
        metrics[f"{name}.silhouette"] = silhouette(own, groups)
        metrics[f"{name}.outlier"] = outlier_number(layout, outlier)
        metrics[f"{name}.neighbours_kept"] = shared_neighbours(squares, own)
        metrics[f"{name}.same_as_tsne"] = shared_neighbours(squared_distances(plot), own)
    return Map(layouts, groups, outlier, metrics)


def squared_distances(points: Floats) -> Floats:
    return np.asarray(squareform(pdist(points, "sqeuclidean")))


def impostor_of(squares: Floats, constant: float) -> Floats:
    """The squared distances of the same points, each moved along a new axis of its own."""
    return np.asarray(squares + constant * (1 - np.eye(len(squares))))


def silhouette(squares: Floats, groups: Clusters) -> float:
    return float(silhouette_score(np.sqrt(squares), groups, metric="precomputed"))


def outlier_number(points: Floats, at: int) -> float:
    """The widest gap between a point and all the rest, in diameters of the rest.

    That gap is its distance from their convex hull.
    """
    rest = np.delete(points, at, axis=0)
    if not (diameter := pdist(rest).max()):
        return 0.0
    moved = (rest - points[at]).T / diameter
    # Lawson and Hanson's least-distance problem: once rescaled, these are the hull's weights.
    weights, _ = nnls(
        np.vstack([moved, np.ones(len(rest))]),
        np.append(np.zeros(len(moved)), 1),
        maxiter=100 * len(rest),
    )
    return float(np.linalg.norm(moved @ weights / weights.sum()))


def shared_neighbours(one: Floats, other: Floats) -> float:
    count = min(_NEIGHBOURS, len(one) // 3)
    mine, theirs = (
        np.argsort(own, axis=1, kind="stable")[:, 1 : count + 1] for own in (one, other)
    )
    return float((mine[:, :, None] == theirs[:, None, :]).sum() / mine.size)


def _seen_groups(plot: Floats, seed: int) -> Clusters:
    counts = range(2, min(_MOST_GROUPS, len(plot) // 3) + 1)
    tries = [KMeans(count, n_init=4, random_state=seed).fit_predict(plot) for count in counts]
    return np.asarray(max(tries, key=lambda groups: silhouette_score(plot, groups)), np.int64)


def _constant_for(squares: Floats, groups: Clusters) -> float:
    """Enough to leave a tenth of the silhouette, up to a limit that spares the precision."""
    target, most = _IMPOSTOR_SHARE * silhouette(squares, groups), 100 * float(squares.max())

    def excess(constant: float) -> float:
        return silhouette(impostor_of(squares, constant), groups) - target

    return float(brentq(excess, 0, most, rtol=1e-3)) if excess(0) * excess(most) < 0 else most
