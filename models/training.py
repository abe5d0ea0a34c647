"""The training loop that every model shares. The caller supplies the batches and their losses."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from headwater.errors import HeadwaterError
from headwater.models import memory as device_memory
from headwater.models.replicas import backward, rank
from headwater.progress import Progress, log
from headwater.settings.training import TrainingSettings
from headwater.storage.store import replacing

Report = Callable[[dict[str, float], int], None]  # a step's metrics, and its number
StopCondition = Callable[[int], bool]  # called with the number of steps done
NamedTensors = Mapping[str, Tensor]

_MAX_GRADIENT_NORM = 1.0
_DECAYS: dict[str, Callable[[float], float]] = {
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": lambda done: 1.0,
}


@dataclass(frozen=True)
class Batch:
    """One optimizer step. Its losses come a few examples at a time, and their gradients add up.

    With several replicas, `losses` yields only this replica's `share`.
    """

    losses: Callable[[], Iterator[Tensor]]
    ids: Sequence[str]  # one per example
    tokens: int
    ends_round: bool = True  # false if the next step reuses this one's samples: no saving here
    weight: float = 1.0  # the mean factor on its losses, which clipping must not undo


def learning_rate_at(step: int, steps: int, settings: TrainingSettings) -> float:
    """Return the learning rate at a step, counted from 0."""
    warmup = math.ceil(settings.warmup * steps)
    if step < warmup:
        return settings.learning_rate * (step + 1) / (warmup + 1)
    return settings.learning_rate * _DECAYS[settings.schedule]((step - warmup) / (steps - warmup))


def train(
    model: nn.Module,
    batches: Sequence[Batch],
    settings: TrainingSettings,
    report: Report,
    progress_file: Path | None = None,
    task: str = "Training",
    until: StopCondition = lambda _: False,
    memory: NamedTensors | None = None,
) -> list[float]:
    """Train with AdamW, and return each step's mean loss. `until` can stop it early.

    The state is saved to `progress_file` periodically and at the end, and resumed from there.
    `memory` holds any other tensors that the batches change. They are saved with the weights.
    """
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.0, fused=True)
    state = dict(memory or {}) | weights
    history: list[list[float]] = []  # each step's loss, gradient norm and learning rate
    if progress_file and progress_file.exists():
        history = _restore(progress_file, state, optimizer)
        resuming = f"resuming after step {len(history):,} of {len(batches):,}"
        log.info(f"{task}: {resuming if len(history) < len(batches) else 'already done'}")
    for step, values in enumerate(history, start=1):
        report(_step_metrics(values), step)
    progress = Progress(task, sum(batch.tokens for batch in batches[len(history) :]))
    saved_at, device_memory.shortages = time.monotonic(), 0
    for step in range(len(history), len(batches)):
        batch = batches[step]
        total = device_memory.with_smaller_passes(partial(_gradients, batch, optimizer))
        norm = nn.utils.clip_grad_norm_(weights.values(), _MAX_GRADIENT_NORM * batch.weight).item()
        if not math.isfinite(norm + total):
            raise HeadwaterError(
                f"The loss or its gradient is not finite at step {step + 1}, on the rows"
                f" {', '.join(dict.fromkeys(batch.ids))}."
                " Lower the learning rate, or drop those rows."
            )
        rate = optimizer.param_groups[0]["lr"] = learning_rate_at(step, len(batches), settings)
        optimizer.step()
        optimizer.zero_grad()
        history.append([total, norm, rate])
        finished = len(history) == len(batches)
        is_due = time.monotonic() - saved_at >= settings.checkpoint_seconds
        if progress_file and not rank() and (finished or (is_due and batch.ends_round)):
            _save(progress_file, state, {} if finished else optimizer.state, history)
            saved_at = time.monotonic()
        report(_step_metrics(history[-1]), step + 1)
        progress.advance(batch.tokens)
        if until(step + 1):
            break
    return [loss for loss, _, _ in history]


def _gradients(batch: Batch, optimizer: torch.optim.Optimizer) -> float:
    """Leave a batch's gradients in the weights, and return its mean loss."""
    optimizer.zero_grad()  # an attempt that ran out of memory leaves some
    losses = (loss.sum() / len(batch.ids) for loss in batch.losses())
    return backward(losses, optimizer.param_groups[0]["params"])


def _step_metrics(values: Sequence[float]) -> dict[str, float]:
    return dict(zip(("loss", "gradient_norm", "learning_rate"), values, strict=True))


def _save(
    path: Path,
    weights: NamedTensors,
    moments: Mapping[Tensor, NamedTensors],
    history: list[list[float]],
) -> None:
    tensors = {"history": torch.tensor(history, dtype=torch.float64)}
    for name, weight in weights.items():
        tensors[name] = weight.detach()
        tensors |= {f"{name}/{key}": value for key, value in moments.get(weight, {}).items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, draft)


def _restore(
    path: Path, weights: NamedTensors, optimizer: torch.optim.Optimizer
) -> list[list[float]]:
    tensors = load_file(path)
    for key, tensor in tensors.items():
        name, _, moment = key.partition("/")
        if moment:
            optimizer.state[weights[name]][moment] = tensor.to(weights[name].device, copy=True)
        elif name != "history":
            weights[name].detach().copy_(tensor)
    return list(tensors["history"].tolist())
