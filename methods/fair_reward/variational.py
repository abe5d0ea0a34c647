"""The baseline: a mean-field Gaussian posterior, with the squared parity gap as its penalty."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from headwater.methods.fair_reward.matched import Problem
from headwater.models.loading import one_thread
from headwater.models.training import Batch, train
from headwater.settings.training import TrainingSettings
from headwater.stats.intervals import Floats

_STEPS = 400


def fit_variational(problem: Problem, draws: int, seed: int) -> Floats:
    inputs, labels = torch.tensor(problem.inputs).float(), torch.tensor(problem.labels).float()
    random, size = torch.Generator().manual_seed(seed), inputs.shape[1]
    model = nn.ParameterDict({"mean": torch.zeros(size), "log_spread": torch.full([size], -3.0)})

    def drawn(count: int) -> Tensor:
        noise = torch.randn(count, size, generator=random)
        return model["mean"] + model["log_spread"].exp() * noise  # type: ignore[no-any-return]

    def losses() -> Iterator[Tensor]:
        logits = inputs @ drawn(1)[0]
        ours, theirs = (
            logits[own].sigmoid().sort().values for own in (problem.first, problem.second)
        )
        prior = (model["mean"] ** 2 + (2 * model["log_spread"]).exp()) / 2 - model["log_spread"]
        misfit = binary_cross_entropy_with_logits(logits, labels) + prior.sum() / len(labels)
        yield misfit + problem.penalty * (ours - theirs).square().mean()

    with one_thread():
        batches = [Batch(losses, ["of the table"], 1)] * _STEPS
        train(
            model,
            batches,
            TrainingSettings(learning_rate=0.1),
            lambda *_: None,
            task="Fitting the baseline",
        )
    return drawn(draws).detach().double().numpy()
