"""A sparse autoencoder on differences of reply embeddings.

After WIMHF (arXiv 2510.26202). It has no biases, so swapping a pair's sides exactly negates its
codes, and a feature is a direction on which a single reply can be scored.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from headwater.models.loading import one_thread
from headwater.models.training import Batch, train
from headwater.settings.labels import PreferenceFeaturesSettings
from headwater.settings.training import TrainingSettings
from headwater.stats.intervals import Floats

_BATCH = 256
_PAIRS_PER_FEATURE = 75  # with fewer, features follow single topics and phrases
_LEARNING_RATE = 5e-3
_DEAD_AFTER = 64  # steps
_REVIVAL_WEIGHT = 1 / 32


def batch_top_k(activations: Tensor, per_row: int) -> Tensor:
    """Zero all but the batch's `per_row * rows` largest activations (BatchTopK)."""
    flat = activations.flatten()
    kept = flat.abs().topk(min(per_row * len(activations), len(flat))).indices
    return torch.zeros_like(flat).scatter(0, kept, flat[kept]).view_as(activations)


class _Autoencoder(nn.Module):
    def __init__(
        self, data: Tensor, settings: PreferenceFeaturesSettings, random: torch.Generator
    ) -> None:
        super().__init__()
        count = settings.features or min(max(len(data) // _PAIRS_PER_FEATURE, 8), 32)
        # Start from blends of real differences: training never removes what is outside their span.
        drawn = torch.randint(len(data), (count, 8), generator=random)
        coefficients = torch.randn(count, 8, 1, generator=random)
        start = normalize((data[drawn] * coefficients).sum(1))
        self.encoder, self.decoder = nn.Parameter(start), nn.Parameter(start.clone())
        self._active, self._steps_inactive = settings.active, torch.zeros(count)

    def losses(self, differences: Tensor) -> Iterator[Tensor]:
        atoms, activations = normalize(self.decoder), differences @ self.encoder.T
        codes = batch_top_k(activations, self._active)
        self._steps_inactive = (self._steps_inactive + 1) * (codes == 0).all(0)
        # The first quarter must reconstruct well alone, so that broad features are not split up.
        quarter = max(1, len(atoms) // 4)
        residual = differences - codes @ atoms
        loss = _relative_error(codes[:, :quarter] @ atoms[:quarter], differences)
        loss = (loss + _relative_error(codes @ atoms, differences)) / 2
        if (dead := self._steps_inactive > _DEAD_AFTER).any():
            revived = batch_top_k(activations[:, dead], 2 * self._active) @ atoms[dead]
            loss = loss + _REVIVAL_WEIGHT * _relative_error(revived, residual.detach())
        yield loss


def fit_features(
    differences: Floats, settings: PreferenceFeaturesSettings, seed: int
) -> tuple[Floats, float, float]:
    """Return [features, width] directions, the activation threshold, and the variance explained."""
    random, data = torch.Generator().manual_seed(seed), torch.from_numpy(differences).float()
    model = _Autoencoder(data, settings, random)

    def losses(step: int) -> Iterator[Tensor]:
        rng = np.random.default_rng([seed, step])
        return model.losses(data[rng.choice(len(data), min(_BATCH, len(data)), replace=False)])

    batches = [Batch(partial(losses, step), ["of a batch"], 1) for step in range(settings.steps)]
    with one_thread():
        tuning = TrainingSettings(learning_rate=_LEARNING_RATE)
        train(model, batches, tuning, lambda *_: None, task="Finding features")
        with torch.no_grad():
            codes = batch_top_k(data @ model.encoder.T, settings.active)
            explained = 1 - _relative_error(codes @ normalize(model.decoder), data).item()
    # The threshold comes from all pairs at once: a running average would lag on a small data set.
    threshold = codes.abs()[codes != 0].min().item() if codes.any() else 0.0
    return model.encoder.detach().double().numpy(), threshold, explained


def _relative_error(estimate: Tensor, target: Tensor) -> Tensor:
    return (estimate - target).square().mean() / target.square().mean().clamp(min=1e-12)
