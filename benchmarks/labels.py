"""How well sparse features predict people's votes, and how well the review queue finds bad labels.

    python benchmarks/labels.py path/to/hh-helpful-base/test.jsonl.gz
    python benchmarks/labels.py path/to/mt-bench-judgments/human.jsonl.gz

Five folds by opening prompt for each seed, with the autoencoder fitted inside each fold. The second
part flips a tenth of the labels. It needs `pip install cleanlab`, which gets the same scores.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from pairs import read_rows
from scipy.special import expit

from headwater.curation.features.contrasts import VoteArrays, contrasts_of
from headwater.curation.features.effects import fit_random_slopes, logistic, scale_of
from headwater.curation.features.study import word_differences
from headwater.curation.relabelling import relabel
from headwater.hashing import digest
from headwater.models.autoencoder import fit_features
from headwater.models.embedding import Embedder
from headwater.models.hub import locate
from headwater.models.reward.bradley_terry import Observations
from headwater.models.reward.features import features
from headwater.models.reward.selection import select
from headwater.records.examples import ranked_pairs
from headwater.settings.labels import PreferenceFeaturesSettings
from headwater.settings.training import RewardModelSettings
from headwater.stats.intervals import auc, mean
from headwater.storage.cache import Cache

REWARD, L2 = RewardModelSettings(), 3.0


def fold_of(opening: str, seed: int) -> int:
    return int(digest([seed, opening]), 16) % 5


def predict(rows, embed: Embedder, seeds: int) -> None:
    """Print the held-out AUC of length, sparse features and whole embeddings."""
    pairs = list(contrasts_of(rows).values())
    differences = embed([p.first for p in pairs]).astype(float) - embed([p.second for p in pairs])
    votes, lengths = VoteArrays.of(dict(enumerate(pairs))), word_differences(pairs)
    areas = defaultdict(list)
    for seed in range(seeds):
        folds = np.array([fold_of(pair.opening, seed) for pair in pairs])
        margins = defaultdict(lambda: np.zeros(len(votes.pairs)))
        for fold in range(5):
            directions, threshold, _ = fit_features(
                differences[folds != fold], PreferenceFeaturesSettings(), seed
            )
            scores, held = differences @ directions.T, folds[votes.pairs] == fold
            inputs = {
                "Length": scores[:, :0],
                "Sparse": scores * (abs(scores) >= threshold),
                "Dense": differences,
            }
            for name, columns in inputs.items():
                design = votes.oriented(np.column_stack([columns, lengths]))
                margins[name][held] = design[held] @ logistic(design[~held], L2)
                if name != "Length":
                    alone = design[:, :-1]
                    weights = logistic(alone[~held], L2)
                    margins[f"{name}, without length"][held] = alone[held] @ weights
            scaled = votes.oriented(scores / scale_of(scores[folds != fold]))
            voters = np.array(votes.annotators)
            if slopes := fit_random_slopes(
                scaled[~held], votes.oriented(lengths)[~held], voters[~held]
            ):
                personal = [
                    row @ slopes.offsets.get(name, 0 * row)
                    for row, name in zip(scaled[held], voters[held], strict=True)
                ]
                margins["Dense, per annotator"][held] = margins["Dense"][held] + personal
        for name, values in margins.items():
            estimate = auc(values, votes.clusters)
            areas[name].append([estimate.value, estimate.low, estimate.high])
    print(f"{len(votes.pairs):,} votes")
    area = {name: np.mean(by_seed, axis=0) for name, by_seed in areas.items()}
    for name, (value, low, high) in area.items():
        dense = area[name.replace("Sparse", "Dense")][0]
        share = (value - 0.5) / (dense - 0.5)
        kept = f"  keeps {share:.0%} of the gain" if name.startswith("Sparse") else ""
        print(f"{name:<23} AUC {value:.3f} ({low:.3f} to {high:.3f}){kept}")


def find_errors(rows, embed: Embedder, seeds: int) -> None:
    """Print how precisely Headwater and cleanlab find labels that were flipped."""
    from cleanlab.filter import find_label_issues

    pairs = ranked_pairs(relabel(rows, {}).rows, "train", 0)
    both, precision = features(pairs, embed), defaultdict(list)
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        flipped = rng.permutation(len(pairs)) < len(pairs) // 10
        folds = np.array([fold_of(pair.origin.opening, seed) for pair in pairs])
        noisy = (both[:, 0] - both[:, 1]) * np.where(flipped, -1, 1)[:, None]
        margins = select(Observations(noisy, np.ones(len(pairs)), folds, ())).margins
        # cleanlab wants two classes, so each pair is shown to it in a random order.
        labels = rng.integers(2, size=len(pairs))
        second = expit(np.where(labels, margins, -margins))
        flagged = find_label_issues(
            labels,
            np.column_stack([1 - second, second]),
            return_indices_ranked_by="self_confidence",
            n_jobs=1,
        )
        for name, count in {"its whole list": len(flagged), "the first 50": 50}.items():
            ours = flipped[np.argsort(margins)[:count]].mean()
            precision[name].append([ours, flipped[flagged[:count]].mean(), count])
    for name, by_seed in precision.items():
        ours, baseline, count = np.array(by_seed).T
        gap = mean(ours - baseline)
        print(
            f"Precision on {name} ({count.mean():.0f} pairs): Headwater {ours.mean():.3f}, cleanlab"
            f" {baseline.mean():.3f}, difference {gap.value:+.3f}"
            f" ({gap.low:+.3f} to {gap.high:+.3f})"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="keep embeddings in this file")
    arguments = parser.parse_args()
    encoder = locate(REWARD.encoder, "encoder", Path.cwd(), download=True)
    embed = Embedder(encoder, torch.device("cpu"), Cache(arguments.cache))
    rows = read_rows(arguments.file)
    predict(rows, embed, arguments.seeds)
    find_errors(rows, embed, seeds=20)
