"""Fit the space in which a utility is learned: an autoencoder's code, PCA's, or the features."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from headwater.models.loading import one_thread, seeded
from headwater.models.serving.predictions import latent_points
from headwater.models.training import Batch, train
from headwater.models.weights import Tensors
from headwater.settings.training import TrainingSettings
from headwater.stats.intervals import Floats

_MIN_ITEMS = 50  # with fewer, the raw features are used
_HIDDEN_SIZES = (32, 16)
_STEPS, _BATCH_SIZE, _TRAINING = 800, 256, TrainingSettings(learning_rate=1e-2)


def fit_space(items: Floats, kind: str, dimensions: int, seed: int) -> tuple[Tensors, str]:
    """Return tensors for `latent_points` that give a mean variance of 1, and the kind used."""
    width = items.shape[1]
    if kind == "raw" or len(items) < _MIN_ITEMS or width <= dimensions:
        return {"centre": np.zeros(width), "projection": np.eye(width)}, "raw"
    if kind == "pca":
        axes = np.linalg.svd(items - items.mean(0), full_matrices=False).Vh
        tensors = {"centre": items.mean(0), "projection": axes[:dimensions].T}
    else:
        encoder = fit_autoencoder(items, dimensions, seed)[0]
        tensors = {"centre": np.zeros(dimensions), "projection": np.eye(dimensions)} | {
            f"{name}.{depth}": parameter.detach().double().numpy()
            for depth, layer in enumerate(m for m in encoder if isinstance(m, nn.Linear))
            for name, parameter in layer.named_parameters()
        }
    spread = np.sqrt(latent_points(tensors, items).var(0).mean()) or 1.0
    return tensors | {"projection": tensors["projection"] / spread}, kind


def fit_autoencoder(
    items: Floats, dimensions: int, seed: int, linear: bool = False
) -> tuple[nn.Sequential, float]:
    """Return the trained encoder, and the mean squared error of the reconstruction."""
    data = torch.tensor(items).float()
    sizes = [items.shape[1], *(() if linear else _HIDDEN_SIZES), dimensions]

    def mlp(sizes: list[int]) -> nn.Sequential:
        layers = [layer for shape in pairwise(sizes) for layer in (nn.Linear(*shape), nn.SiLU())]
        return nn.Sequential(*layers[:-1])

    def losses() -> Iterator[Tensor]:
        batch = data[torch.randint(len(data), [_BATCH_SIZE])]
        yield (model(batch) - batch).square().mean()

    with seeded(seed), one_thread():
        encoder = mlp(sizes).append(nn.Identity() if linear else nn.Tanh())
        model = nn.Sequential(encoder, mlp(sizes[::-1]))
        batches = [Batch(losses, ["of the items"], 1)] * _STEPS
        train(model, batches, _TRAINING, lambda *_: None, task="Fitting the space")
        return encoder, (model(data) - data).square().mean().item()
