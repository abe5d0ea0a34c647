"""Cluster each layer's embeddings of concepts, and compare the clusters with people's categories.

Follows "From Tokens to Thoughts" (Shani et al., arXiv 2505.17117), but scales embeddings to unit
length, picks the best layer on held-out items, and correlates typicality within each category.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import entropy
from sklearn import metrics
from sklearn.cluster import KMeans

from headwater.errors import InputError
from headwater.methods.concept_structure.norms import Studies
from headwater.models.batching import equal_length_batches
from headwater.progress import Progress
from headwater.stats.correlation import spearman
from headwater.stats.intervals import Floats
from headwater.stats.jackknife import Jackknife, Kept

Labels = NDArray[Any]
Results = dict[str, Jackknife | float]

_PREFIX, _SUFFIX = "This is a ", ". "
_BETA = 1.0  # the weight of distortion beside complexity in the objective


def measure_studies(model: Any, tokenizer: Any, studies: Studies, seed: int) -> dict[str, Results]:
    """Measure each study separately, since their rating scales differ."""
    norms = [norm for study in studies.values() for norm in study]
    words = sorted({word for norm in norms for word in (norm.item, norm.category)})
    states = embed(model, tokenizer, words)
    index_of = {word: index for index, word in enumerate(words)}
    results = {}
    for name, study in studies.items():
        items = states[:, [index_of[norm.item] for norm in study]]
        names = states[:, [index_of[norm.category] for norm in study]]
        _, categories, typicality = map(np.array, zip(*study, strict=True))
        results[name] = measure(items, names, categories, typicality, seed)
    return results


@torch.no_grad()
def embed(model: Any, tokenizer: Any, words: Sequence[str]) -> Floats:
    """Return unit vectors, [layers, words, width]. Layer 0 is the input embedding."""
    if not tokenizer.is_fast:
        raise InputError("concept_structure needs a model with a fast tokenizer, for its offsets.")
    sentences = [_PREFIX + word + _SUFFIX for word in words]
    encoded = tokenizer(sentences, return_offsets_mapping=True, truncation=True)
    longest = max(map(len, encoded.input_ids))
    vectors, progress = {}, Progress("Embedding concepts", len(words))
    for batch, ids, mask in equal_length_batches(encoded.input_ids, 0, longest):
        inputs = {"input_ids": ids.to(model.device), "attention_mask": mask.to(model.device)}
        layers = model.base_model(**inputs, output_hidden_states=True).hidden_states[1:]
        states = torch.stack([model.get_input_embeddings()(inputs["input_ids"]), *layers], 1)
        for index, sentence in zip(batch, states, strict=True):
            start, end = len(_PREFIX), len(_PREFIX) + len(words[index])
            spans = enumerate(encoded.offset_mapping[index])
            word_tokens = [token for token, (left, right) in spans if left < end and right > start]
            mean = sentence[:, word_tokens or [0]].float().mean(1)
            vectors[index] = torch.nn.functional.normalize(mean, dim=-1).cpu()
        progress.advance(len(batch))
    return torch.stack([vectors[index] for index in range(len(words))], 1).numpy()


def complexity(labels: Labels) -> float:
    """Return the bits of information that an item's cluster gives about which item it is."""
    return float(entropy(np.unique(labels, return_counts=True)[1], base=2))


def distortion(points: Floats, labels: Labels) -> float:
    """Return the mean squared distance from a point to the centroid of its cluster."""
    groups = (points[labels == label] for label in np.unique(labels))
    return float(sum(((group - group.mean(0)) ** 2).sum() for group in groups) / len(points))


def cluster_entropy(points: Floats, labels: Labels) -> float:
    """Return the clusters' mean matrix entropy: log2 of how many directions their points span.

    It is Rényi's of order 2, over the eigenvalues of a cluster's Gram matrix (Giraldo et al. 2015).
    """
    groups = (points[labels == label] for label in np.unique(labels))
    grams = (group @ group.T / np.square(group).sum() for group in groups)
    return float(np.mean([-np.log2(np.square(gram).sum()) for gram in grams]))


def cluster(points: Floats, count: int, seed: int) -> Labels:
    with warnings.catch_warnings(action="ignore"):  # an item in two categories is a duplicate point
        return np.asarray(KMeans(count, n_init=10, random_state=seed % 2**32).fit_predict(points))


def measure(items: Floats, names: Floats, categories: Labels, rating: Floats, seed: int) -> Results:
    """Measure one study, given its items' and their category names' [layers, rows, width]."""
    rows, count = len(categories), len(set(categories))
    clusters = [cluster(layer, count, seed) for layer in items]

    def ami(layer: int, kept: Kept) -> float:
        return float(metrics.adjusted_mutual_info_score(categories[kept], clusters[layer][kept]))

    def best_layer(kept: Kept) -> int:
        return max(range(len(items)), key=lambda layer: ami(layer, kept))

    def typicality(layer: int) -> Jackknife:
        cosines = (items[layer] * names[layer]).sum(1)
        masks = (categories == name for name in np.unique(categories))
        correlations = [spearman(cosines[mask].tolist(), rating[mask].tolist()) for mask in masks]
        return Jackknife.mean(correlations, (-1, 1))

    all_rows, even_rows = np.ones(rows, bool), np.arange(rows) % 2 == 0
    peak = best_layer(all_rows)
    folds = [(best_layer(~half), half) for half in (even_rows, ~even_rows)]
    rng = np.random.default_rng(seed)
    shuffled, noise = rng.permutation(categories), rng.normal(size=items[peak].shape)
    noise /= np.linalg.norm(noise, axis=1, keepdims=True)

    def held_out_ami(kept: Kept) -> float:
        """Score each half of the items at the layer that is best for the other half."""
        return float(np.mean([ami(layer, half & kept) for layer, half in folds]))

    def objective(labels: Labels, points: Floats = items[peak]) -> float:
        return complexity(labels) + _BETA * distortion(points, labels)

    sizes = sorted({2, max(2, count // 2), count, min(2 * count, rows)})
    return {
        "ami": Jackknife.of(held_out_ami, rows, (-1, 1)),
        "static_ami": Jackknife.of(lambda kept: ami(0, kept), rows, (-1, 1)),
        "shuffled_ami": metrics.adjusted_mutual_info_score(shuffled, clusters[peak]),
        "nmi": metrics.normalized_mutual_info_score(categories, clusters[peak]),
        "ari": metrics.adjusted_rand_score(categories, clusters[peak]),
        "peak_layer": peak,
        "typicality": typicality(peak),
        "static_typicality": typicality(0),
        "human_complexity": complexity(categories),
        "entropy.human": cluster_entropy(items[peak], categories),
        "entropy.kmeans": cluster_entropy(items[peak], clusters[peak]),
        "entropy.shuffled": cluster_entropy(items[peak], shuffled),
        "objective.human": objective(categories),
        "objective.kmeans": objective(clusters[peak]),
        "objective.shuffled": objective(shuffled),
        "objective.noise": objective(cluster(noise, count, seed), noise),
        **{f"objective.k_{size}": objective(cluster(items[peak], size, seed)) for size in sizes},
        **{f"layer_{layer}.ami": ami(layer, all_rows) for layer in range(len(items))},
    }
