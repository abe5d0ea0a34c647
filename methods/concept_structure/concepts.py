"""Compression against meaning, after "From Tokens to Thoughts" (Shani et al. 2025)."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.metrics import (
    adjusted_mutual_info_score,
    adjusted_rand_score,
    normalized_mutual_info_score,
)

from headwater.errors import InputError
from headwater.models.batching import equal_length_batches
from headwater.progress import Progress
from headwater.stats.correlation import spearman
from headwater.stats.intervals import Floats
from headwater.stats.jackknife import Kept, Measured

Labels = NDArray[Any]

_BEFORE, _AFTER = "This is a ", ". "


@torch.no_grad()
def embed(model: Any, tokenizer: Any, words: Sequence[str]) -> Floats:
    """[layers, words, width], of unit length. Layer 0 is the input embedding, without context."""
    if not tokenizer.is_fast:
        raise InputError("concept_structure needs a model whose tokenizer gives offsets.")
    encoded = tokenizer(
        [_BEFORE + word + _AFTER for word in words], return_offsets_mapping=True, truncation=True
    )
    found, progress = {}, Progress("Embedding concepts", len(words))
    for batch, ids, mask in equal_length_batches(
        encoded.input_ids, 0, max(map(len, encoded.input_ids))
    ):
        inputs = {"input_ids": ids.to(model.device), "attention_mask": mask.to(model.device)}
        layers = model.base_model(**inputs, output_hidden_states=True).hidden_states[1:]
        states = torch.stack([model.get_input_embeddings()(inputs["input_ids"]), *layers], 1)
        for index, own in zip(batch, states, strict=True):
            first, last = len(_BEFORE), len(_BEFORE) + len(words[index])
            inside = [
                at
                for at, (a, b) in enumerate(encoded.offset_mapping[index])
                if a < last and b > first
            ]
            found[index] = torch.nn.functional.normalize(
                own[:, inside or [0]].float().mean(1), dim=-1
            ).cpu()
        progress.advance(len(batch))
    return torch.stack([found[index] for index in range(len(words))], 1).numpy()


def complexity(labels: Labels) -> float:
    """In bits: what a cluster says about which item it is."""
    return float(entropy(np.unique(labels, return_counts=True)[1], base=2))


def distortion(points: Floats, labels: Labels) -> float:
    clusters = (points[labels == label] for label in np.unique(labels))
    return float(sum(((own - own.mean(0)) ** 2).sum() for own in clusters) / len(points))


def cluster(points: Floats, count: int, seed: int) -> Labels:
    with warnings.catch_warnings(action="ignore"):  # about items that stand in two categories
        return np.asarray(KMeans(count, n_init=10, random_state=seed % 2**32).fit_predict(points))


def measure(
    items: Floats, names: Floats, categories: Labels, typicality: Floats, beta: float, seed: int
) -> dict[str, Measured | float]:
    """One study. `items` and `names` are [layers, rows, width]: each row's item and category."""
    count, random = len(set(categories)), np.random.default_rng(seed)
    clusters = [cluster(layer, count, seed) for layer in items]

    def agreement(layer: int, kept: Kept) -> float:
        return float(adjusted_mutual_info_score(categories[kept], clusters[layer][kept]))

    def best_on(kept: Kept) -> int:
        return max(range(len(items)), key=lambda layer: agreement(layer, kept))

    def typicality_at(layer: int) -> Measured:
        closeness = (items[layer] * names[layer]).sum(1)
        members = (categories == name for name in np.unique(categories))
        return Measured.mean(
            [spearman(closeness[own].tolist(), typicality[own].tolist()) for own in members],
            (-1, 1),
        )

    # Each half of the items is scored at the layer that is best for the other half.
    everything, half = np.ones(len(categories), bool), np.arange(len(categories)) % 2 == 0
    peak, crossed = best_on(everything), [(best_on(~own), own) for own in (half, ~half)]
    shuffled, noise = random.permutation(categories), random.normal(size=items[peak].shape)
    noise /= np.linalg.norm(noise, axis=1, keepdims=True)

    def objective(labels: Labels, points: Floats = items[peak]) -> float:
        return complexity(labels) + beta * distortion(points, labels)

    sizes = sorted({2, max(2, count // 2), count, min(2 * count, len(categories))})
    return {
        "ami": Measured.of(
            lambda kept: np.mean([agreement(at, own & kept) for at, own in crossed]),
            len(half),
            (-1, 1),
        ),
        "static_ami": Measured.of(lambda kept: agreement(0, kept), len(half), (-1, 1)),
        "shuffled_ami": adjusted_mutual_info_score(shuffled, clusters[peak]),
        "nmi": normalized_mutual_info_score(categories, clusters[peak]),
        "ari": adjusted_rand_score(categories, clusters[peak]),
        "peak_layer": peak,
        "typicality": typicality_at(peak),
        "static_typicality": typicality_at(0),
        "human_complexity": complexity(categories),
        "objective.human": objective(categories),
        "objective.kmeans": objective(clusters[peak]),
        "objective.shuffled": objective(shuffled),
        "objective.noise": objective(cluster(noise, count, seed), noise),
        **{f"objective.k_{size}": objective(cluster(items[peak], size, seed)) for size in sizes},
        **{f"layer_{layer}.ami": agreement(layer, everything) for layer in range(len(items))},
    }
