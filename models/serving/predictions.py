"""The predictions of the fair, federated and personal scorers, from [rows, features] inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


def posterior_scores(tensors: Arrays, inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Return the mean probability over the posterior's draws, their spread and a 95% interval."""
    draws = tensors["draws"]
    scores = (1 + np.tanh((inputs @ draws[:, :-1].T + draws[:, -1]) / 2)) / 2
    low, high = np.quantile(scores, [0.025, 0.975], axis=1)
    return {"score": scores.mean(1), "spread": scores.std(1), "low": low, "high": high}


def class_probabilities(tensors: Arrays, inputs: NDArray[Any]) -> NDArray[Any]:
    """Return the [rows, classes] probabilities of a softmax regression."""
    logits = inputs @ tensors["weights"][:-1] + tensors["weights"][-1]
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True))


def latent_points(tensors: Arrays, inputs: NDArray[Any]) -> NDArray[Any]:
    """Apply the autoencoder's encoder, if there is one, and then a linear projection."""
    last = sum(name.startswith("weight.") for name in tensors) - 1
    for layer in range(last + 1):
        inputs = inputs @ tensors[f"weight.{layer}"].T + tensors[f"bias.{layer}"]
        inputs = np.tanh(inputs) if layer == last else inputs * (1 + np.tanh(inputs / 2)) / 2
    return np.asarray((inputs - tensors["centre"]) @ tensors["projection"])


def utilities(tensors: Arrays, inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Return a Gaussian process's posterior mean and standard deviation."""
    points = latent_points(tensors, inputs) / tensors["lengths"]
    known = tensors["points"] / tensors["lengths"]
    squared = (points**2).sum(1)[:, None] + (known**2).sum(1) - 2 * points @ known.T
    # The prior's mean may itself be wrong by any factor, which adds a linear term to the kernel.
    prior_mean = inputs @ tensors.get("slopes", np.zeros(inputs.shape[1]))
    linear = np.outer(prior_mean, tensors.get("prior_means", np.zeros(len(known))))
    kernel = tensors["variance"] * np.exp(-squared / 2) + linear
    variance = tensors["variance"] + prior_mean**2 - (kernel @ tensors["shrinkage"] * kernel).sum(1)
    return {"utility": prior_mean + kernel @ tensors["pulls"], "spread": np.sqrt(variance.clip(0))}
