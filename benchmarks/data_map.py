"""What t-SNE makes of clusters and outliers whose true strength is known, over five seeds.

python benchmarks/data_map.py
"""

import numpy as np

from headwater.methods.data_map.projection import draw_map
from headwater.stats.intervals import mean

GROUPS = np.repeat([0, 1], 100)


def two_clouds(draw: np.random.Generator, width: int, apart: float, spread: float) -> np.ndarray:
    points = draw.normal(0, spread, (len(GROUPS), width))
    points[:, 0] += apart * GROUPS
    return points


def with_an_outlier(draw: np.random.Generator) -> np.ndarray:
    points = two_clouds(draw, 10, 0, 1)
    points[0, 0] = 1000
    return points


WORLDS = {
    "Two clouds far apart": (
        lambda draw: two_clouds(draw, 10, 20, 1),
        ["input.silhouette", "tsne.silhouette", "impostor_input.silhouette", "impostor.silhouette"],
    ),
    "Two clouds in 2,000 dimensions": (
        lambda draw: two_clouds(draw, 2000, 1, 2000 ** (-3 / 8)),
        ["input.silhouette", "tsne.silhouette", "one_more.silhouette"],
    ),
    "One far outlier": (with_an_outlier, ["input.outlier", "tsne.outlier", "pca.outlier"]),
}

if __name__ == "__main__":
    for name, (world, measures) in WORLDS.items():
        maps = [draw_map(world(np.random.default_rng(seed)), GROUPS, 30, seed) for seed in range(5)]
        print(name)
        for measure in measures:
            found = mean(np.array([own.metrics[measure] for own in maps]))
            print(f"  {measure:<26} {found.value:.3f} ({found.low:.3f} to {found.high:.3f})")
