"""Train a model to forget some examples, and stop before it loses too much utility."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Literal

import torch
from torch import Tensor

from headwater.errors import InputError
from headwater.models.layers import states_after
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import distinct_tokens, prefix_groups, sequences_of
from headwater.models.policy.recall import recall
from headwater.models.policy.rendering import Examples, TokenizedExample
from headwater.models.policy.trainable import (
    State,
    TrainableModel,
    batch_of,
    mean_length,
    shuffled_batches,
)
from headwater.models.training import Report, train
from headwater.models.tuning import has_adapter, swapped_weights
from headwater.models.unlearning.losses import ascent_loss, npo_loss, simnpo_loss, steering_loss
from headwater.progress import log
from headwater.settings.training import TrainingSettings
from headwater.settings.unlearning import UnlearnedPolicySettings

Losses = Callable[[Examples], Iterator[Tensor]]
Stop = Literal["steps", "utility_floor", "holdout"]

WATCHED = 32  # examples of each set that decide when to stop
_TRIES = 3
_CHECK_EVERY = 2  # steps between looks at the utility floor and the holdout
_PATIENCE = 40  # steps below the floor, on retained answers alone, before giving up
_STEERING = 2.0  # the norm of RMU's target, as a multiple of the layer's usual output


@dataclass(frozen=True)
class UnlearningResult:
    stop: Stop
    metrics: dict[str, float]


def unlearn(
    model: TrainableModel,
    forget: Examples,
    retain: Examples,
    holdout: Examples,
    settings: UnlearnedPolicySettings,
    seed: int,
    report: Report = lambda *_: None,
    loss_offset: float = 0.0,
) -> UnlearningResult:
    """Unlearn `forget` in place. While utility is below its floor, steps train on `retain` alone.

    `loss_offset` is how much more loss `forget` has than `holdout` in a model that saw neither.
    """
    start = model.state()
    forget_batches = shuffled_batches(forget, settings.batch_size, settings.steps, seed)
    retain_batches = shuffled_batches(retain, settings.batch_size, settings.steps, seed)
    if settings.method == "rmu":
        forget_losses, retain_losses = _rmu_losses(model, start, forget_batches[0], settings, seed)
    else:
        forget_losses = _forget_losses(model, start, settings)
        retain_losses = model.likelihood_losses
    weight = settings.forget_weight or (0.125 if settings.method == "simnpo" else 1.0)
    tokens: list[int] = []

    def losses(to_forget: Examples, to_retain: Examples) -> Iterator[Tensor]:
        # The loop averages over both sets together, so rescale each to its own mean.
        size = len(to_forget) + len(to_retain)
        forget_scale = weight * size / len(to_forget)
        retain_scale = settings.retain_weight * size / len(to_retain)
        if not (retain_scale and stopping.reason == "utility_floor"):
            tokens.append(distinct_tokens(sequences_of(to_forget)))
            yield from (loss * forget_scale for loss in forget_losses(to_forget))
        if retain_scale:
            tokens.append(distinct_tokens(sequences_of(to_retain)))
            yield from (loss * retain_scale for loss in retain_losses(to_retain))

    steps = zip(forget_batches, retain_batches, strict=True)
    batches = [batch_of([*f, *r], partial(losses, f, r)) for f, r in steps]
    rate = settings.learning_rate or (2e-4 if has_adapter(model.tuned) else 1e-5)
    holdout = holdout if settings.stop_at_holdout else []
    watched = forget[:WATCHED], retain[:WATCHED], holdout[:WATCHED]
    task = f"Unlearning ({settings.method})"
    for _ in range(_TRIES):
        stopping = _EarlyStopping(model, *watched, settings, report, loss_offset)
        tuning = TrainingSettings(learning_rate=rate, schedule="constant", warmup=0.1)
        train(model.tuned, batches, tuning, report, task=task, until=stopping)
        model.restore(stopping.last_good or start)
        if stopping.last_good:
            metrics = stopping.metrics | {"learning_rate": rate, "tokens": sum(tokens)}
            return UnlearningResult(stopping.reason, metrics)
        rate /= 4
        log.info(f"Utility never came back to its floor. Starting again at a rate of {rate:g}.")
    raise InputError(
        "Unlearning breaks the utility floor from its first steps. Lower"
        " unlearned_policy.learning_rate or unlearned_policy.utility_floor."
    )


def base_loss_gap(base: CausalModel, forget: Examples, holdout: Examples) -> float:
    """Return the base model's mean loss on `forget` minus that on `holdout`."""
    losses = []
    for examples in (forget, holdout):
        answers = [example.sequences[0] for example in examples[:WATCHED]]
        losses.append(fmean(r.loss for r in recall(base, answers, "Scoring with the base model")))
    base.unload()
    return losses[0] - losses[1]


def _forget_losses(
    model: TrainableModel, start: State, settings: UnlearnedPolicySettings
) -> Losses:
    """Return the forget loss of NPO, SimNPO or gradient difference."""
    initial_scores: dict[int, Tensor] = {}

    def reference(examples: Examples) -> Tensor:
        if missing := [example for example in examples if id(example) not in initial_scores]:
            with swapped_weights(model.weights, start):
                for batch, scores in model.score_groups(prefix_groups(missing)):
                    initial_scores.update(zip(map(id, batch), scores[:, 0], strict=True))
        return torch.stack([initial_scores[id(example)] for example in examples])

    def losses(examples: Examples) -> Iterator[Tensor]:
        if settings.method == "npo":
            reference(examples)  # before any graph is built on the live weights
        for batch, scores in model.score_groups(prefix_groups(examples)):
            if settings.method == "npo":
                yield npo_loss(scores[:, 0], reference(batch), settings.beta or 0.1)
            elif settings.method == "simnpo":
                lengths = scores.new_tensor([example.lengths[0] for example in batch])
                yield simnpo_loss(scores[:, 0], lengths, settings.beta or 4.5)
            else:
                yield ascent_loss(scores[:, 0], mean_length(examples))

    return losses


def _rmu_losses(
    model: TrainableModel,
    start: State,
    sample: Examples,
    settings: UnlearnedPolicySettings,
    seed: int,
) -> tuple[Losses, Losses]:
    """Return RMU's two losses: push a layer's states to a random vector, or hold them in place."""
    lowest, highest = model.frozen_layers + 1, len(model.layers)
    number = settings.layer or lowest + (highest - lowest) // 4
    if not lowest <= number <= highest:
        raise InputError(
            f"rmu steers one of the layers that train, {lowest} to {highest}."
            " Correct unlearned_policy.layer."
        )

    def states(example: TokenizedExample) -> Tensor:
        tokens, mask = (torch.tensor(field, device=model.device) for field in example.sequences[0])
        with model.precision():
            output = states_after(model.model, model.layers[number - 1], input_ids=tokens[None])
        return output[:-1][mask[1:]]  # those that predict the answer

    with torch.no_grad():
        usual = torch.cat([states(example) for example in sample]).float()
    norm = usual.norm(dim=-1).median().item()
    direction = torch.rand(usual.shape[1], generator=torch.Generator().manual_seed(seed))
    target = (direction / direction.norm() * _STEERING * norm).to(model.device)

    def retaining(examples: Examples) -> Iterator[Tensor]:
        for example in examples:
            with swapped_weights(model.weights, start):
                before = states(example)
            yield steering_loss(states(example), before, norm)

    return (lambda batch: (steering_loss(states(e), target, norm) for e in batch)), retaining


@dataclass
class _EarlyStopping:
    """Decides when to stop, and keeps the last weights that were above the utility floor."""

    model: TrainableModel
    forget: Examples
    retain: Examples
    holdout: Examples
    settings: UnlearnedPolicySettings
    report: Report
    loss_offset: float
    last_good: State | None = None
    reason: Stop = "steps"  # why training would end, if it ended now

    def __post_init__(self) -> None:
        self._initial_retain_loss = self._loss(self.retain)
        self.metrics = {"first_forget_loss": self._loss(self.forget)}

    def __call__(self, step: int) -> bool:
        if step % _CHECK_EVERY and step < self.settings.steps:
            return False
        utility = math.exp(self._initial_retain_loss - self._loss(self.retain))
        if not utility >= self.settings.utility_floor:  # also if it is NaN
            self.report({"utility": utility}, step)
            self.reason = "utility_floor"
            return step - self.metrics.get("steps", 0) >= _PATIENCE
        latest = {"utility": utility, "forget_loss": self._loss(self.forget)}
        if self.holdout:
            latest["holdout_loss"] = self._loss(self.holdout)
        self.report(latest, step)
        self.last_good = self.model.state()
        self.metrics |= latest | {"steps": step}
        forgotten = latest["forget_loss"] - self.loss_offset >= latest.get("holdout_loss", math.inf)
        self.reason = "holdout" if forgotten else "steps"
        return forgotten

    @torch.no_grad()
    def _loss(self, examples: Examples) -> float:
        return fmean(
            -score / example.lengths[0]
            for batch, scores in self.model.score_groups(prefix_groups(examples))
            for example, score in zip(batch, scores[:, 0].tolist(), strict=True)
        )
