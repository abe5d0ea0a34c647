"""A LoRA layer fused into one autograd operation.

PEFT builds the update at full width, scales it and adds it, and does the same on the way back.
Those passes over memory cost more than the adapter's arithmetic, so this adds the update in place.
"""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear
from torch import Tensor, nn

from headwater.models.linear import linear


def fuse(model: nn.Module) -> None:
    """Fuse each plain LoRA layer, without its dropout. The weights stay where PEFT keeps them."""
    for layer in model.modules():
        if type(layer) is Linear and type(layer.base_layer) is nn.Linear:
            is_variant = layer.lora_variant or any(layer.lora_bias.values())  # such as DoRA
            if not is_variant and not hasattr(layer.base_layer, "routed"):  # the experts' hook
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
            hidden = linear(rows, down)
            ctx.save_for_backward(rows, weight, down, up, hidden)
            return _add_product(linear(rows, weight, bias), hidden, up)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, down, up, hidden = ctx.saved_tensors
        grad_hidden, grad_rows = linear(gradient, up.T), None
        if ctx.needs_input_grad[0]:
            grad_rows = _add_product(linear(gradient, weight.T), grad_hidden, down.T)
        grad_down, grad_up = linear(grad_hidden.T, rows.T), linear(hidden.T, gradient.T).T
        return grad_rows, None, None, grad_down, grad_up


def _add_product(total: Tensor, hidden: Tensor, weight: Tensor) -> Tensor:
    """Add `hidden @ weight.T` to `total` in place."""
    if total.is_cpu and len(total) % 16:  # MKL would give the last few rows other bits
        return total.add_(linear(hidden, weight))
    return total.addmm_(hidden, weight.T)
