"""What the fair, the federated and the personal scorer say of [rows, features]."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


def posterior_scores(tensors: Arrays, inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """The mean probability over the posterior's draws, with their spread and a 95% interval."""
    draws = tensors["draws"]
    each = (1 + np.tanh((inputs @ draws[:, :-1].T + draws[:, -1]) / 2)) / 2
    low, high = np.quantile(each, [0.025, 0.975], axis=1)
    return {"score": each.mean(1), "spread": each.std(1), "low": low, "high": high}


def class_chances(tensors: Arrays, inputs: NDArray[Any]) -> NDArray[Any]:
    logits = inputs @ tensors["weights"][:-1] + tensors["weights"][-1]
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True))


def latent_points(tensors: Arrays, inputs: NDArray[Any]) -> NDArray[Any]:
    """An autoencoder's layers, if there are any, and then a linear map."""
    layers = sum(name.startswith("weight.") for name in tensors)
    for at in range(layers):
        inputs = inputs @ tensors[f"weight.{at}"].T + tensors[f"bias.{at}"]
        inputs = np.tanh(inputs) if at == layers - 1 else inputs * (1 + np.tanh(inputs / 2)) / 2
    return np.asarray((inputs - tensors["centre"]) @ tensors["projection"])


def utilities(tensors: Arrays, inputs: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """A Gaussian process's posterior mean and standard deviation."""
    points, known = (
        own / tensors["lengths"] for own in (latent_points(tensors, inputs), tensors["points"])
    )
    squares = (points**2).sum(1)[:, None] + (known**2).sum(1) - 2 * points @ known.T
    near = tensors["variance"] * np.exp(-squares / 2)
    variance = tensors["variance"] - (near @ tensors["shrinkage"] * near).sum(1)
    return {"utility": near @ tensors["pulls"], "spread": np.sqrt(variance.clip(0))}
