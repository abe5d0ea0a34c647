"""The one training loop. A recipe supplies the batches and the loss."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from headwater.errors import HeadwaterError
from headwater.progress import Progress

Part = TypeVar("Part")
Report = Callable[[dict[str, float], int], None]  # a step's metrics, and its number

_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class Batch(Generic[Part]):
    """One optimizer step. Its parts run one at a time, and their gradients add up."""

    parts: Sequence[Part]
    ids: Sequence[str]  # one per example
    tokens: int


def train(
    parameters: Iterable[Tensor],
    batches: Sequence[Batch[Part]],
    loss_of: Callable[[Part], Tensor],
    learning_rate: float,
    report: Report,
) -> list[float]:
    """AdamW with a rate that falls linearly. `loss_of` gives one loss per example.

    Returns each step's mean loss.
    """
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, learning_rate, weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / len(batches))
    progress = Progress("Training", sum(batch.tokens for batch in batches))
    losses = []
    for step, batch in enumerate(batches, start=1):
        total = 0.0
        for part in batch.parts:
            loss = loss_of(part).sum() / len(batch.ids)
            loss.backward()
            total += loss.item()
        norm = torch.nn.utils.clip_grad_norm_(trained, _MAX_GRADIENT_NORM)
        if not torch.isfinite(norm + total):
            raise HeadwaterError(
                f"The loss or its gradient is not finite at step {step}, on the rows"
                f" {', '.join(batch.ids)}. Lower the learning rate, or drop those rows."
            )
        rate = float(schedule.get_last_lr()[0])
        report({"loss": total, "gradient_norm": norm.item(), "learning_rate": rate}, step)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(total)
        progress.advance(batch.tokens)
    return losses
