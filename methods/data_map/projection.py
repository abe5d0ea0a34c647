"""Draw a t-SNE map, and measure how far it can be believed.

Follows "t-SNE Exaggerates Clusters" (arXiv 2510.07746): adding a constant to every squared distance
gives an "impostor" with weaker clusters and the same affinities, so t-SNE cannot see how strong a
cluster is. Unlike the paper's code, all maps use Barnes-Hut and start from one layout.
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

_MAX_GROUPS = 8
_NEIGHBOURS = 10
_OUTLIER_CANDIDATES = 10  # only so many points are measured: those furthest from any other
_IMPOSTOR_SHARE = 0.1  # the share of the input's silhouette that the impostor keeps


@dataclass(frozen=True)
class Map:
    layouts: dict[str, Floats]  # tsne, pca, one_more and impostor, each [points, 2]
    groups: Clusters
    outlier: int  # the index of the input's most extreme point
    metrics: dict[str, float]


def draw_map(points: Floats, groups: Clusters | None, perplexity: float, seed: int) -> Map:
    """Lay out and measure the points. Without `groups`, use the clusters that the plot shows."""
    with threadpool_limits(1):  # so that the picture does not depend on the number of cores
        return _draw(points, groups, min(perplexity, (len(points) - 1) / 3), seed % 2**32)


def _draw(points: Floats, groups: Clusters | None, perplexity: float, seed: int) -> Map:
    squares = squared_distances(points)
    pca = PCA(2, svd_solver="full").fit(points)
    flat = pca.transform(points)
    progress = Progress("Drawing maps", 3)

    def tsne(distances: Floats) -> Floats:
        # Every map starts from the PCA layout, so that they differ by their input alone.
        start = np.vstack([flat, [0, 0]])[: len(distances)] / max(flat[:, 0].std(), 1e-12) * 1e-4
        options = {"metric": "precomputed", "init": start, "random_state": seed}
        # scikit-learn's least rate, 50, makes a small map chaotic: rounding alone would redraw it.
        model = TSNE(perplexity=perplexity, learning_rate=len(points) / 48, **options)
        # Its softmax underflows unless the least distance is taken off, which changes no affinity.
        shifted = np.maximum(distances - squareform(distances, checks=False).min(), 0)
        layout = model.fit_transform(np.sqrt(shifted.astype(np.float32)))[: len(points)]
        progress.advance()
        return np.asarray(layout, np.float64)

    plot = tsne(squares)
    if groups is None or not 1 < len(set(groups)) < len(points):
        groups = _visible_clusters(plot, seed)
    impostor = impostor_of(squares, _impostor_constant(squares, groups))
    one_more = tsne(squared_distances(np.vstack([points, points.mean(0)])))
    layouts = {"tsne": plot, "pca": flat, "one_more": one_more, "impostor": tsne(impostor)}
    candidates = np.argsort(-np.sort(squares, axis=1)[:, 1])[:_OUTLIER_CANDIDATES]
    gaps = {int(index): outlier_number(points, index) for index in candidates}
    outlier = max(gaps, key=gaps.__getitem__)
    metrics = {
        "points": len(points),
        "groups": len(set(groups)),
        "perplexity": perplexity,
        "pca_explained": float(pca.explained_variance_ratio_.sum()),
        "input.silhouette": silhouette(squares, groups),
        "input.outlier": gaps[outlier],
        "impostor_input.silhouette": silhouette(impostor, groups),
    }
    for name, layout in layouts.items():
        drawn = squared_distances(layout)
        metrics[f"{name}.silhouette"] = silhouette(drawn, groups)
        metrics[f"{name}.outlier"] = outlier_number(layout, outlier)
        metrics[f"{name}.neighbours_kept"] = shared_neighbours(squares, drawn)
        metrics[f"{name}.same_as_tsne"] = shared_neighbours(squared_distances(plot), drawn)
    return Map(layouts, groups, outlier, metrics)


def squared_distances(points: Floats) -> Floats:
    return np.asarray(squareform(pdist(points, "sqeuclidean")))


def impostor_of(squares: Floats, constant: float) -> Floats:
    """Return the squared distances after moving each point along a separate new axis."""
    return np.asarray(squares + constant * (1 - np.eye(len(squares))))


def silhouette(squares: Floats, groups: Clusters) -> float:
    return float(silhouette_score(np.sqrt(squares), groups, metric="precomputed"))


def outlier_number(points: Floats, index: int) -> float:
    """Return a point's distance from the convex hull of the rest, in diameters of the rest."""
    rest = np.delete(points, index, axis=0)
    if not (diameter := pdist(rest).max()):
        return 0.0
    offsets = (rest - points[index]).T / diameter
    # Lawson and Hanson's least-distance problem: once rescaled, these are the hull's weights.
    target = np.append(np.zeros(len(offsets)), 1)
    weights, _ = nnls(np.vstack([offsets, np.ones(len(rest))]), target, maxiter=100 * len(rest))
    return float(np.linalg.norm(offsets @ weights / weights.sum()))


def shared_neighbours(one: Floats, other: Floats) -> float:
    """Return the share of nearest neighbours that two distance matrices have in common."""
    count = min(_NEIGHBOURS, len(one) // 3)
    first, second = np.argsort([one, other], kind="stable")[:, :, 1 : count + 1]
    return float((first[:, :, None] == second[:, None, :]).sum() / first.size)


def _visible_clusters(plot: Floats, seed: int) -> Clusters:
    counts = range(2, min(_MAX_GROUPS, len(plot) // 3) + 1)
    tries = [KMeans(count, n_init=4, random_state=seed).fit_predict(plot) for count in counts]
    return np.asarray(max(tries, key=lambda groups: silhouette_score(plot, groups)), np.int64)


def _impostor_constant(squares: Floats, groups: Clusters) -> float:
    """Find the constant that leaves a tenth of the silhouette, capped to keep float precision."""
    target, cap = _IMPOSTOR_SHARE * silhouette(squares, groups), 100 * float(squares.max())

    def excess(constant: float) -> float:
        return silhouette(impostor_of(squares, constant), groups) - target

    return float(brentq(excess, 0, cap, rtol=1e-3)) if excess(0) * excess(cap) < 0 else cap
