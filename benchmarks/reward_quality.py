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
from headwater.settings.schema import RewardModel
from headwater.stats.intervals import Clusters, Floats, accuracy, auc
from headwater.storage.cache import Cache

SETTINGS = RewardModel()
SEEDS = range(5)


def out_of_fold(
    x: Floats, groups: Clusters, seed: int, learn: Callable[[Floats], Floats]
) -> Floats:
    margins = np.zeros(len(x))
    for train, test in GroupKFold(5, shuffle=True, random_state=seed).split(x, groups=groups):
        margins[test] = x[test] @ learn(x[train])
    return margins


def logistic(x: Floats, c: float) -> Floats:
    model = LogisticRegression(C=c, fit_intercept=False, max_iter=1000)
    return model.fit(np.vstack([x, -x]), np.repeat([1, 0], len(x))).coef_[0]


def in_shards(x: Floats, shards: int) -> Floats:
    """These files name no owners, so the last column holds each pair's shard, by its prompt."""
    parts = [x[x[:, -1] % shards == at] for at in range(shards)]
    heads = [fit(part[:, :-1], SETTINGS.l2 / shards) for part in parts]
    return np.append(merge(heads)["weights"], 0)


def score(x: Floats, groups: Clusters, learn: Callable[[Floats], Floats]) -> Floats:
    """Accuracy, then AUC with its interval, each averaged over the seeds' folds."""
    margins = [out_of_fold(x, groups, seed, learn) for seed in SEEDS]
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
    x = both[:, 0] - both[:, 1]
    baselines = {"Length": x[:, -2:-1], "Embedding": x[:, :-2], "Embedding, length, similarity": x}
    results = {
        name: max(
            (score(part, groups, partial(logistic, c=c)) for c in (0.03, 0.1, 0.3, 1)),
            key=lambda r: r[1],
        )
        for name, part in baselines.items()
    }
    results["Headwater, default settings"] = score(
        x, groups, lambda part: fit(part, SETTINGS.l2)["weights"]
    )
    for shards in (4, 8):
        results[f"Headwater, {shards} shards"] = score(
            np.column_stack([x, groups]), groups, partial(in_shards, shards=shards)
        )
    print(f"{len(pairs):,} pairs")
    for name, (right, area, low, high) in results.items():
        print(f"{name:<30} accuracy {right:.3f}  AUC {area:.3f} ({low:.3f} to {high:.3f})")
