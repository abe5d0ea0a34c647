"""Plant annotators who differ on one preference feature, and fit each one's own weights.

    python benchmarks/annotators.py DATA/hh-helpful-base/test.jsonl.gz

The pairs and their features are real, and the votes are generated. Forty annotators share a slope
on every feature, and differ on one by a standard deviation of `spread`. A spread of 0 is the
negative control, and the annotators' true slopes are the positive one. The AUC is on new votes.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from pairs import read_rows
from scipy.special import expit
from trials import show

from headwater.curation.features.contrasts import contrasts_of
from headwater.curation.features.effects import fit_random_slopes, logistic, standardized
from headwater.curation.features.study import word_differences
from headwater.models.autoencoder import fit_features
from headwater.models.embedding import Embedder
from headwater.models.hub import locate
from headwater.settings.labels import PreferenceFeaturesSettings
from headwater.settings.training import RewardModelSettings
from headwater.stats.intervals import auc
from headwater.storage.cache import Cache

ANNOTATORS, SEEDS = 40, range(20)


def trial(scores, lengths, spread, votes_each, seed):
    rng, features = np.random.default_rng(seed), scores.shape[1]
    slopes = np.tile(rng.normal(0, 0.2, features), (ANNOTATORS, 1))
    slopes[:, planted := rng.integers(features)] += spread * rng.normal(size=ANNOTATORS)

    def votes(pool, count):
        """Return who voted, and each winner's features and length less the loser's."""
        voters, rows = np.arange(count) % ANNOTATORS, rng.choice(pool, count)
        signs = np.where(rng.random(count) < expit((scores[rows] * slopes[voters]).sum(1)), 1, -1)
        return voters, scores[rows] * signs[:, None], lengths[rows] * signs

    seen, unseen = np.array_split(rng.permutation(len(scores)), 2)
    voters, train, train_lengths = votes(seen, ANNOTATORS * votes_each)
    fitted = fit_random_slopes(train, train_lengths, list(map(str, voters)))
    offsets = np.array([fitted.offsets[str(voter)] for voter in range(ANNOTATORS)])
    pooled, (voters, test, _) = logistic(train, 10.0), votes(unseen, 4000)
    shared, personal, ideal = (
        auc((test * weights).sum(1), np.arange(len(test))).value
        for weights in (pooled, pooled + offsets[voters], slopes[voters])
    )
    is_subjective = fitted.p_values < 0.05 / features
    return {"shared": shared, "gain": personal - shared, "control's gain": ideal - shared} | {
        "found": is_subjective[planted],
        "others flagged": np.delete(is_subjective, planted).sum(),
    }


if __name__ == "__main__":
    pairs = list(contrasts_of(read_rows(Path(sys.argv[1]))).values())
    encoder = locate(RewardModelSettings().encoder, "encoder", Path.cwd(), download=True)
    embed = Embedder(encoder, torch.device("cpu"), Cache())
    differences = embed([p.first for p in pairs]).astype(float) - embed([p.second for p in pairs])
    directions = fit_features(differences, PreferenceFeaturesSettings(), 0)[0]
    features = standardized(differences @ directions.T), word_differences(pairs)
    results = {
        f"spread {spread}, {each} votes each": [trial(*features, spread, each, s) for s in SEEDS]
        for spread, each in [(0, 64), (1, 16), (1, 64)]
    }
    show(results, ["shared", "gain", "control's gain", "found", "others flagged"])
