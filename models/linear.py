"""Faster CPU layers, whose results do not depend on the number of threads.

PyTorch sends float32 products to MKL, which runs at half speed on AMD's processors. It also ships
oneDNN, which runs at full speed and gives a row the same result whatever rows share its batch.
"""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

_HAS_AVX = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_HAS_ONEDNN = _HAS_AVX and torch.backends.mkldnn.is_available()


def accelerate(model: nn.Module) -> None:
    """Replace each Linear's and LayerNorm's `forward`. Saving and PEFT see no change."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]
        elif type(layer) is nn.LayerNorm and layer.elementwise_affine:
            layer.forward = partial(_layer_norm, layer)  # type: ignore[method-assign]


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `torch.nn.functional.linear`, through oneDNN for float32 on a CPU."""
    is_float32 = inputs.dtype == weight.dtype == torch.float32
    if _HAS_ONEDNN and inputs.is_cpu and is_float32 and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs, weight, bias)  # type: ignore[no-any-return]
    # Given a transposed input, oneDNN may divide a sum among its threads.
    return nn.functional.linear(inputs.contiguous() if inputs.is_cpu else inputs, weight, bias)


@cache
def has_repeatable_bfloat16() -> bool:
    """Say whether this CPU multiplies in bfloat16, to the same bits on any number of threads."""
    has_instructions = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    if not (_HAS_ONEDNN and has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    inputs, weight = torch.randn(2, 512, 2048, generator=torch.Generator()).bfloat16()
    threads, products = torch.get_num_threads(), []
    for count in (1, 16):
        torch.set_num_threads(count)
        products.append(torch.cat([linear(inputs[:rows], weight) for rows in (8, 64)]))
    torch.set_num_threads(threads)
    return torch.equal(*products)


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return linear(inputs, layer.weight, layer.bias)


def _layer_norm(layer: nn.LayerNorm, inputs: Tensor) -> Tensor:
    """Apply LayerNorm unfused: the fused kernel sums its weights' gradients thread by thread."""
    if not (inputs.is_cpu and layer.weight.requires_grad and torch.is_grad_enabled()):
        return nn.LayerNorm.forward(layer, inputs)
    scaled = nn.functional.layer_norm(inputs, layer.normalized_shape, eps=layer.eps) * layer.weight
    return scaled if layer.bias is None else scaled + layer.bias


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `inputs @ weight.T + bias` in oneDNN, without gradients."""
    if inputs.numel() == inputs.shape[-1]:  # one row would take another kernel, with other bits
        return _product(torch.cat([inputs, inputs], -2), weight, bias)[..., :1, :].contiguous()
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")  # type: ignore[no-any-return]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs if weight.requires_grad else None, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        needs_inputs, needs_weight, needs_bias = ctx.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            _product(gradient, weight.T) if needs_inputs else None,
            _product(rows.T, inputs.flatten(0, -2).contiguous().T) if needs_weight else None,
            rows.sum(0) if needs_bias else None,
        )
