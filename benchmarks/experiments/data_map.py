"""What t-SNE makes of clusters and outliers whose true strength is known, over five seeds."""

import numpy as np
from trials import Outcome, column, show

from headwater.methods.data_map.projection import draw_map

GROUPS = np.repeat([0, 1], 100)


def two_clouds(rng: np.random.Generator, width: int, apart: float, spread: float) -> np.ndarray:
    points = rng.normal(0, spread, (len(GROUPS), width))
    points[:, 0] += apart * GROUPS
    return points


def with_an_outlier(rng: np.random.Generator) -> np.ndarray:
    points = two_clouds(rng, 10, 0, 1)
    points[0, 0] = 1000
    return points


WORLDS = {
    "clouds far apart": (
        lambda rng: two_clouds(rng, 10, 20, 1),
        ["input.silhouette", "tsne.silhouette", "impostor_input.silhouette", "impostor.silhouette"],
    ),
    "faint clouds": (
        lambda rng: two_clouds(rng, 2000, 1, 2000 ** (-3 / 8)),
        ["input.silhouette", "tsne.silhouette", "one_more.silhouette"],
    ),
    "one far outlier": (with_an_outlier, ["input.outlier", "tsne.outlier", "pca.outlier"]),
}


def run(_):
    results = {}
    for name, (world, measures) in WORLDS.items():
        maps = [draw_map(world(np.random.default_rng(seed)), GROUPS, 30, seed) for seed in range(5)]
        results[name] = [drawn.metrics for drawn in maps]
        show({name: results[name]}, measures)
    scores = {
        f"{clouds}, {place}": column(results, f"{space}.silhouette")[clouds]
        for clouds in ("clouds far apart", "faint clouds")
        for space, place in {"input": "in the data", "tsne": "in the plot"}.items()
    }
    return Outcome.paired(scores, "faint clouds, in the plot", "faint clouds, in the data")
