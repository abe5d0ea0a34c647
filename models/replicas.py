"""Data-parallel training under torchrun. In a single process, these functions add nothing.

The replicas take turns at a step's forward passes, and add the gradients in the order that one
process would. The weights are therefore the same to the bit for any number of replicas.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from headwater.errors import InputError
from headwater.models.memory import ran_out
from headwater.storage.intermediates import Intermediates, Tokens

Item = TypeVar("Item")
Result = TypeVar("Result")

_BUCKET_SIZE = 2**24  # gradient values exchanged at once


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


@contextmanager
def joined(device: torch.device, rendezvous: Path) -> Iterator[str]:
    """Join the process group through the `rendezvous` file, and yield this replica's device."""
    index, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if on_gpus := device.type == "cuda":
        if size > torch.cuda.device_count():
            raise InputError("compute.replicas is more than the GPUs that PyTorch sees. Lower it.")
        torch.cuda.set_device(index)
    store = dist.FileStore(str(rendezvous), size)  # type: ignore[attr-defined]
    dist.init_process_group("nccl" if on_gpus else "gloo", store=store, rank=index, world_size=size)
    yield f"cuda:{index}" if on_gpus else "cpu"
    dist.destroy_process_group()


def share(items: Iterable[Item]) -> Iterator[Item]:
    """Return the items that fall to this replica, dealt in turn."""
    return islice(items, rank(), None, world_size())


def distributed(
    compute: Callable[[list[Item]], Iterable[Result]],
) -> Callable[[list[Item]], Iterable[Result]]:
    """Wrap `compute` so that the replicas divide its items and all receive every result."""

    def compute_together(items: list[Item]) -> Iterator[Result]:
        local = list(share(items))
        return chain.from_iterable(_all_gather(list(compute(local)) if local else []))

    return compute_together if world_size() > 1 else compute


def backward(losses: Iterator[Tensor], weights: Sequence[Tensor]) -> float:
    """Leave the sum of all replicas' gradients in the weights, and return that of their losses."""
    total = 0.0
    if world_size() == 1:
        for loss in losses:
            _deterministic_backward(loss)
            total += loss.item()
        return total
    summed, buckets = dict[Tensor, Tensor](), list(_buckets(weights))
    active = world_size()  # the replicas that had a loss in the last turn
    while active == world_size():
        values = [value for value in _all_gather(_take_turn(losses)) if value is not None]
        if MemoryError in values:  # all of them start again, so that they divide the step alike
            raise torch.OutOfMemoryError("a replica ran out of memory")
        total, active = sum(values, total), len(values)
        for bucket in buckets if active else ():
            flat = torch.cat([_pop_gradient(weight).flatten() for weight in bucket])
            by_replica = [torch.empty_like(flat) for _ in range(world_size())]
            dist.all_gather(by_replica, flat)
            sizes = [weight.numel() for weight in bucket]
            for gradients in by_replica[:active]:
                for weight, grad in zip(bucket, gradients.split(sizes), strict=True):
                    grad = grad.view_as(weight)
                    summed[weight] = summed[weight].add_(grad) if weight in summed else grad.clone()
    for weight, gradient in summed.items():
        weight.grad = gradient
    return total


class ReplicaIntermediates(Intermediates):
    """Intermediate results that the first replica writes and the others read."""

    @contextmanager
    def phase(self, fingerprint: Any, tokens: Tokens) -> Iterator[tuple[Path, bool]]:
        if rank():
            yield _all_gather(None)[0]
            dist.barrier()
            return
        with super().phase(fingerprint, tokens) as state:
            yield _all_gather(state)[0]
            dist.barrier()


def _take_turn(losses: Iterator[Tensor]) -> float | type[MemoryError] | None:
    """Backpropagate this replica's next loss, if it has one, and return its value."""
    try:
        if (loss := next(losses, None)) is None:
            return None
        _deterministic_backward(loss)
    except RuntimeError as error:
        if ran_out(error):
            return MemoryError
        raise
    return loss.item()


def _deterministic_backward(loss: Tensor) -> None:
    """Backpropagate so that CPU threads do not race to sum the gradients of a reused row."""
    options: Any = torch.utils.deterministic
    mode, fills = torch.get_deterministic_debug_mode(), options.fill_uninitialized_memory
    torch.set_deterministic_debug_mode(max(mode, int(loss.is_cpu)))
    options.fill_uninitialized_memory = False  # it would write every new tensor twice
    try:
        loss.backward()
    finally:
        torch.set_deterministic_debug_mode(mode)
        options.fill_uninitialized_memory = fills


def _all_gather(value: Any) -> list[Any]:
    dist.all_gather_object(values := [None] * world_size(), value)
    return values


def _pop_gradient(weight: Tensor) -> Tensor:
    gradient, weight.grad = weight.grad, None
    return torch.zeros_like(weight) if gradient is None else gradient


def _buckets(weights: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    for weight in weights:
        if bucket and sum(map(Tensor.numel, [*bucket, weight])) > _BUCKET_SIZE:
            yield bucket
            bucket = []
        bucket.append(weight)
    yield bucket
