"""Data-parallel training under torchrun. Outside it, all of this does nothing.

The replicas take a step's passes by turns, and add the gradients in the order that one process
would. So their number changes no bit of the weights.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from headwater.errors import InputError
from headwater.storage.intermediates import Intermediates, Tokens

Item = TypeVar("Item")
Result = TypeVar("Result")

_BUCKET = 2**24  # numbers exchanged at once


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


@contextmanager
def joined(device: torch.device, meeting: Path) -> Iterator[str]:
    """It yields this replica's own device."""
    own, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if on_gpus := device.type == "cuda":
        if size > torch.cuda.device_count():
            raise InputError("compute.replicas is more than the GPUs that PyTorch sees. Lower it.")
        torch.cuda.set_device(own)
    store = dist.FileStore(str(meeting), size)  # type: ignore[attr-defined]
    dist.init_process_group("nccl" if on_gpus else "gloo", store=store, rank=own, world_size=size)
    yield f"cuda:{own}" if on_gpus else "cpu"
    dist.destroy_process_group()


def share(items: Iterable[Item]) -> Iterator[Item]:
    return islice(items, rank(), None, count())


def shared_out(
    compute: Callable[[list[Item]], Iterable[Result]],
) -> Callable[[list[Item]], Iterable[Result]]:
    """Each replica does its share, and all get everything. They must all call it together."""

    def together(items: list[Item]) -> Iterator[Result]:
        own = list(share(items))
        return (result for each in _gathered(list(compute(own)) if own else []) for result in each)

    return together if count() > 1 else compute


def backward(losses: Iterator[Tensor], weights: Sequence[Tensor]) -> float:
    """Leave the sum of all replicas' gradients in the weights, and return that of their losses."""
    if count() == 1:
        total = 0.0
        for loss in losses:
            _differentiate(loss)
            total += loss.item()
        return total
    total, summed, buckets = 0.0, dict[Tensor, Tensor](), list(_buckets(weights))
    while True:
        if (own := next(losses, None)) is not None:
            _differentiate(own)
        values = [v for v in _gathered(None if own is None else own.item()) if v is not None]
        total = sum(values, total)
        for bucket in buckets if values else ():
            flat = torch.cat([_taken_gradient(weight).flatten() for weight in bucket])
            dist.all_gather(each := [torch.empty_like(flat) for _ in range(count())], flat)
            for theirs in each[: len(values)]:
                for weight, part in zip(
                    bucket, theirs.split([w.numel() for w in bucket]), strict=True
                ):
                    part = part.view_as(weight)
                    summed[weight] = summed[weight].add_(part) if weight in summed else part.clone()
        if len(values) < count():
            break
    for weight, gradient in summed.items():
        weight.grad = gradient
    return total


class ReplicaIntermediates(Intermediates):
    """The first replica keeps the state, and the others read its file."""

    @contextmanager
    def phase(self, recipe: Any, tokens: Tokens) -> Iterator[tuple[Path, bool]]:
        if rank():
            yield _gathered(None)[0]
            dist.barrier()
            return
        with super().phase(recipe, tokens) as state:
            yield _gathered(state)[0]
            dist.barrier()


def _differentiate(loss: Tensor) -> None:
    """Left to themselves, a CPU's threads race to add up the gradients of a row used many times."""
    options: Any = torch.utils.deterministic
    mode, fills = torch.get_deterministic_debug_mode(), options.fill_uninitialized_memory
    torch.set_deterministic_debug_mode(max(mode, int(loss.is_cpu)))
    options.fill_uninitialized_memory = False  # it would write every new tensor twice
    try:
        loss.backward()
    finally:
        torch.set_deterministic_debug_mode(mode)
        options.fill_uninitialized_memory = fills


def _gathered(value: Any) -> list[Any]:
    dist.all_gather_object(each := [None] * count(), value)
    return each


def _taken_gradient(weight: Tensor) -> Tensor:
    gradient, weight.grad = weight.grad, None
    return torch.zeros_like(weight) if gradient is None else gradient


def _buckets(weights: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    for weight in weights:
        if bucket and sum(map(Tensor.numel, [*bucket, weight])) > _BUCKET:
            yield bucket
            bucket = []
        bucket.append(weight)
    yield bucket
