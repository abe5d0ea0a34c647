"""Layers for a CPU that are faster, and whose bits do not depend on the number of threads.

PyTorch sends float32 products to MKL, which runs at half speed on AMD's processors. It also ships
oneDNN, which does not, and in which a row's result is the same whatever rows accompany it.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in (
    "AVX2",
    "AVX512",
)


def accelerate(model: nn.Module) -> None:
    """The layers keep their class and their weights, so saving and PEFT see no change."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]
        elif type(layer) is nn.LayerNorm and layer.elementwise_affine:
            layer.forward = partial(_normalized, layer)  # type: ignore[method-assign]


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if takes_onednn(inputs, weight):
        return _Linear.apply(inputs, weight, bias)  # type: ignore[no-any-return]
    return nn.functional.linear(inputs, weight, bias)


def takes_onednn(inputs: Tensor, weight: Tensor) -> bool:
    exact = inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return _HAS_ONEDNN and inputs.is_cpu and exact


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return linear(inputs, layer.weight, layer.bias)


def _normalized(layer: nn.LayerNorm, inputs: Tensor) -> Tensor:
    """The fused kernel sums its weights' gradients by thread, so their number would change bits."""
    if not (inputs.is_cpu and layer.weight.requires_grad and torch.is_grad_enabled()):
        return nn.LayerNorm.forward(layer, inputs)
    scaled = nn.functional.layer_norm(inputs, layer.normalized_shape, eps=layer.eps) * layer.weight
    return scaled if layer.bias is None else scaled + layer.bias


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` without gradients, where `takes_onednn`."""
    if inputs.numel() == inputs.shape[-1]:  # one row would take another kernel, with other bits
        return product(torch.cat([inputs, inputs], -2), weight, bias)[..., :1, :].contiguous()
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")  # type: ignore[no-any-return]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        for_inputs, for_weight, for_bias = ctx.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            product(gradient, weight.T) if for_inputs else None,
            product(rows.T, inputs.flatten(0, -2).contiguous().T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )
