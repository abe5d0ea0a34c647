"""A LoRA layer as one operation.

PEFT makes the update at full width, scales it and adds it, and then does all that backwards. Those
passes over memory cost more than the adapter's arithmetic. Here the update is added in place.
"""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear
from torch import Tensor, nn

from headwater.models.linear import linear


def fuse(model: nn.Module) -> None:
    """For adapters without dropout. The weights stay where PEFT keeps them."""
    for layer in model.modules():
        is_plain = type(layer) is Linear and type(layer.base_layer) is nn.Linear
        if is_plain and not hasattr(layer.base_layer, "routed"):  # experts would be passed over
            layer.forward = partial(_forward, layer)


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    base, name = layer.base_layer, layer.active_adapters[0]
    down, up = layer.lora_A[name].weight, layer.lora_B[name].weight * layer.scaling[name]
    rows, dtype = inputs.flatten(0, -2), base.weight.dtype
    output = _Lora.apply(rows.to(dtype), base.weight, base.bias, down.to(dtype), up.to(dtype))
    return output.unflatten(0, inputs.shape[:-1])  # type: ignore[no-any-return]


class _Lora(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor
    ) -> Tensor:
        with torch.autocast(rows.device.type, enabled=False):
            narrow = linear(rows, down)
            ctx.save_for_backward(rows, weight, down, up, narrow)
            return _add_product(linear(rows, weight, bias), narrow, up)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, down, up, narrow = ctx.saved_tensors
        for_narrow, for_rows = linear(gradient, up.T), None
        if ctx.needs_input_grad[0]:
            for_rows = _add_product(linear(gradient, weight.T), for_narrow, down.T)
        for_down, for_up = linear(for_narrow.T, rows.T), linear(narrow.T, gradient.T).T
        return for_rows, None, None, for_down, for_up


def _add_product(total: Tensor, narrow: Tensor, weight: Tensor) -> Tensor:
    if total.is_cpu and len(total) % 16:  # MKL would give the last few rows other bits
        return total.add_(linear(narrow, weight))
    return total.addmm_(narrow, weight.T)
