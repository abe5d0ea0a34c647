"""What t-SNE makes of clusters and outliers whose true strength is known, over five seeds.

python benchmarks/data_map.py
"""

import numpy as np

from headwater.methods.data_map.projection import draw_map
from headwater.stats.intervals import mean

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
    "Two clouds far apart": (
        lambda rng: two_clouds(rng, 10, 20, 1),
        ["input.silhouette", "tsne.silhouette", "impostor_input.silhouette", "impostor.silhouette"],
    ),
    "Two clouds in 2,000 dimensions": (
        lambda rng: two_clouds(rng, 2000, 1, 2000 ** (-3 / 8)),
        ["input.silhouette", "tsne.silhouette", "one_more.silhouette"],
    ),
    "One far outlier": (with_an_outlier, ["input.outlier", "tsne.outlier", "pca.outlier"]),
}

if __name__ == "__main__":
    for name, (world, measures) in WORLDS.items():
        maps = [draw_map(world(np.random.default_rng(seed)), GROUPS, 30, seed) for seed in range(5)]
        print(name)
        for measure in measures:
            result = mean(np.array([drawn.metrics[measure] for drawn in maps]))
            print(f"  {measure:<26} {result.value:.3f} ({result.low:.3f} to {result.high:.3f})")
