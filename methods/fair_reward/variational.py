"""The baseline: a mean-field Gaussian posterior, with the squared parity gap as its penalty."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from headwater.methods.fair_reward.matched_gibbs import Problem
from headwater.models.loading import one_thread
from headwater.models.training import Batch, train
from headwater.settings.training import TrainingSettings
from headwater.stats.intervals import Floats

_STEPS, _TRAINING = 400, TrainingSettings(learning_rate=0.1)


def squared_gap(first: Tensor, second: Tensor) -> Tensor:
    return (first.sort().values - second.sort().values).square().mean()


def fit_variational(
    problem: Problem,
    draws: int,
    seed: int,
    distance: Callable[[Tensor, Tensor], Tensor] = squared_gap,
) -> tuple[Floats, float]:
    """Fit the posterior. Return [draws, features] from it, and its entropy less the prior's."""
    inputs, labels = torch.tensor(problem.inputs).float(), torch.tensor(problem.labels).float()
    rng, size = torch.Generator().manual_seed(seed), inputs.shape[1]
    model = nn.ParameterDict({"mean": torch.zeros(size), "log_spread": torch.full([size], -3.0)})
    mean: Tensor = model["mean"]
    log_std: Tensor = model["log_spread"]

    def sample(count: int) -> Tensor:
        return mean + log_std.exp() * torch.randn(count, size, generator=rng)

    def losses() -> Iterator[Tensor]:
        logits = inputs @ sample(1)[0]
        first, second = (logits[i].sigmoid() for i in (problem.first, problem.second))
        kl = (mean**2 + (2 * log_std).exp()) / 2 - log_std  # to the prior, up to a constant
        loss = binary_cross_entropy_with_logits(logits, labels) + kl.sum() / len(labels)
        yield loss + problem.penalty * distance(first, second)

    with one_thread():
        batches = [Batch(losses, ["of the table"], 1)] * _STEPS
        train(model, batches, _TRAINING, lambda *_: None, task="Fitting the baseline")
    return sample(draws).detach().double().numpy(), log_std.sum().item()
