"""How much of a device's memory a pass may take, and what to do when it runs out even so."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor

from headwater.progress import log

Item = TypeVar("Item")
Result = TypeVar("Result")

_USABLE = 0.85  # of a device; the rest is for its runtime, and lost to fragmentation
_MAX_SHORTAGES = 8
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory")  # MPS, and the CPU's allocator

# How often the present training has run out of memory. After the first time every pass is
# checkpointed, and after each further one passes are half as large.
shortages = 0


def weight_bytes(model: Any) -> dict[torch.device, int]:
    """Return what a model's weights, gradients and optimizer state take on each device."""
    used: dict[torch.device, int] = {}
    for weight in model.parameters():
        copies = 4 if weight.requires_grad else 1
        used[weight.device] = used.get(weight.device, 0) + copies * weight.nbytes
    return used


def spare_bytes(model: Any) -> int:
    """Return the memory that is left beside a model's weights, gradients and optimizer state.

    It depends on the device's size and not on its present use, so all replicas agree on it.
    """
    used = weight_bytes(model)
    spare = min(int(_USABLE * total_bytes(device)) - size for device, size in used.items())
    return max(spare, 0) * len(used)


def total_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        return int(min(gpu.total_memory for gpu in gpus))
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return int(psutil.virtual_memory().total) // 2  # the rows, and other programs, need the rest


def saved_bytes(forward: Callable[[], Any]) -> int:
    """Count the memory that a forward pass keeps for the backward pass."""
    storages = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        storages[id(storage)] = storage
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved):
        forward()
    return sum(storage.nbytes() for storage in storages.values())


def ran_out(error: BaseException) -> bool:
    is_named = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(is_named)


def with_smaller_passes(step: Callable[[], Result]) -> Result:
    """Run a training step. Each time that memory runs out, count that and begin it again."""
    global shortages
    while True:
        try:
            return step()
        except RuntimeError as error:
            if not ran_out(error) or shortages == _MAX_SHORTAGES:
                raise
        shortages += 1
        log.info("Memory ran out, so this step starts again in smaller passes.")


def in_halves(
    compute: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item]
) -> Iterator[Result]:
    """Yield the results for all items. If memory runs out, take each half of them in turn."""
    try:
        results = compute(items)
    except RuntimeError as error:
        if not ran_out(error) or len(items) == 1:
            raise
    else:
        yield from results
        return
    for half in (items[: len(items) // 2], items[len(items) // 2 :]):
        yield from in_halves(compute, half)
