"""Cross-validate the reward model beside plain baselines, on folds grouped by opening prompt.

    python benchmarks/reward_quality.py path/to/hh-helpful-base/test.jsonl.gz

The baselines are scikit-learn's logistic regression on differences, each at its best penalty.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from pairs import read_pairs
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from headwater.models.embedding import Embedder
from headwater.models.hub import locate
from headwater.models.merging import merge
from headwater.models.reward.bradley_terry import features, fit
from headwater.settings.training import RewardModelSettings
from headwater.stats.intervals import Clusters, Floats, accuracy, auc
from headwater.storage.cache import Cache

SETTINGS = RewardModelSettings()
SEEDS = range(5)


def out_of_fold(
    differences: Floats, groups: Clusters, seed: int, learn: Callable[[Floats], Floats]
) -> Floats:
    margins = np.zeros(len(differences))
    for train, test in GroupKFold(5, shuffle=True, random_state=seed).split(
        differences, groups=groups
    ):
        margins[test] = differences[test] @ learn(differences[train])
    return margins


def logistic(differences: Floats, c: float) -> Floats:
    model = LogisticRegression(C=c, fit_intercept=False, max_iter=1000)
    return model.fit(
        np.vstack([differences, -differences]), np.repeat([1, 0], len(differences))
    ).coef_[0]


def in_shards(differences: Floats, shards: int) -> Floats:
    """Fit a head on each shard, and merge them. The last column's prompt decides a pair's shard."""
    subsets = [differences[differences[:, -1] % shards == shard] for shard in range(shards)]
    heads = [fit(subset[:, :-1], SETTINGS.l2 / shards) for subset in subsets]
    return np.append(merge(heads)["weights"], 0)


def score(differences: Floats, groups: Clusters, learn: Callable[[Floats], Floats]) -> Floats:
    """Return accuracy, then AUC with its interval, each averaged over the seeds."""
    margins = [out_of_fold(differences, groups, seed, learn) for seed in SEEDS]
    estimates = [(accuracy(m, groups), auc(m, groups)) for m in margins]
    return np.mean(
        [[right.value, area.value, area.low, area.high] for right, area in estimates], axis=0
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    pairs = read_pairs(parser.parse_args().file)
    _, groups = np.unique([pair.origin.opening for pair in pairs], return_inverse=True)
    encoder = locate(SETTINGS.encoder, "encoder", Path.cwd(), download=True)
    both = features(pairs, Embedder(encoder, torch.device("cpu"), Cache()))
    differences = both[:, 0] - both[:, 1]
    baselines = {
        "Length": differences[:, -2:-1],
        "Embedding": differences[:, :-2],
        "Embedding, length, similarity": differences,
    }
    results = {
        name: max(
            (score(subset, groups, partial(logistic, c=c)) for c in (0.03, 0.1, 0.3, 1)),
            key=lambda r: r[1],
        )
        for name, subset in baselines.items()
    }
    results["Headwater, default settings"] = score(
        differences, groups, lambda subset: fit(subset, SETTINGS.l2)["weights"]
    )
    for shards in (4, 8):
        results[f"Headwater, {shards} shards"] = score(
            np.column_stack([differences, groups]), groups, partial(in_shards, shards=shards)
        )
    print(f"{len(pairs):,} pairs")
    for name, (right, area, low, high) in results.items():
        print(f"{name:<30} accuracy {right:.3f}  AUC {area:.3f} ({low:.3f} to {high:.3f})")
