"""The space in which a utility is learned: an autoencoder's code, PCA's, or the features."""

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

_FEWEST_ITEMS = 50
_HIDDEN, _STEPS, _BATCH = (32, 16), 800, 256


def fit_space(items: Floats, kind: str, dimensions: int, seed: int) -> tuple[Tensors, str]:
    """Tensors for `latent_points`, and the kind that was taken. The mean variance there is 1."""
    width = items.shape[1]
    if kind == "raw" or len(items) < _FEWEST_ITEMS or width <= dimensions:
        return {"centre": np.zeros(width), "projection": np.eye(width)}, "raw"
    if kind == "pca":
        tensors = {"centre": items.mean(0)}
        tensors["projection"] = np.linalg.svd(items - items.mean(0), full_matrices=False)[2][
            :dimensions
        ].T
    else:
        layers = [
            own for own in autoencoder(items, dimensions, seed)[0] if isinstance(own, nn.Linear)
        ]
        tensors = {"centre": np.zeros(dimensions), "projection": np.eye(dimensions)} | {
            f"{name}.{at}": own.detach().double().numpy()
            for at, layer in enumerate(layers)
            for name, own in layer.named_parameters()
        }
    spread = np.sqrt(latent_points(tensors, items).var(0).mean()) or 1.0
    return tensors | {"projection": tensors["projection"] / spread}, kind


def autoencoder(
    items: Floats, dimensions: int, seed: int, linear: bool = False
) -> tuple[nn.Sequential, float]:
    """The encoder, and the mean squared error that is left."""
    data, sizes = (
        torch.tensor(items).float(),
        [items.shape[1], *(() if linear else _HIDDEN), dimensions],
    )

    def stack(sizes: list[int]) -> nn.Sequential:
        layers = [own for shape in pairwise(sizes) for own in (nn.Linear(*shape), nn.SiLU())]
        return nn.Sequential(*layers[:-1])

    def losses() -> Iterator[Tensor]:
        batch = data[torch.randint(len(data), [_BATCH])]
        yield (model(batch) - batch).square().mean()

    with seeded(seed), one_thread():
        encoder = stack(sizes).append(nn.Identity() if linear else nn.Tanh())
        model = nn.Sequential(encoder, stack(sizes[::-1]))
        batches = [Batch(losses, ["of the items"], 1)] * _STEPS
        train(
            model,
            batches,
            TrainingSettings(learning_rate=1e-2),
            lambda *_: None,
            task="Fitting the space",
        )
        return encoder, (model(data) - data).square().mean().item()
