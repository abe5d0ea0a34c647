"""Log-probabilities of chosen tokens, without ever holding every row's logits."""

from typing import Any

import torch
from torch import Tensor, nn

from headwater.models.linear import linear

_LOGITS_ON_A_GPU = 2**28


def token_log_probs(
    head: nn.Linear, states: Tensor, rows: Tensor, tokens: Tensor, temperature: float = 1.0
) -> Tensor:
    """[predictions]: that of `tokens[i]` after `states[rows[i]]`."""
    bias: Tensor | None = head.bias
    if temperature != 1:
        states, bias = states / temperature, None if bias is None else bias / temperature
    logits = (states[rows].float() * head.weight[tokens].float()).sum(-1)
    if bias is not None:
        logits = logits + bias[tokens]
    normalizers = _LogSumExp.apply(states, head.weight, bias, torch.is_grad_enabled())
    return logits - normalizers[rows]  # type: ignore[no-any-return]


def _slices(states: Tensor, weight: Tensor) -> list[slice]:
    """Parts of the vocabulary, small enough for their logits to stay in the processor's cache."""
    size = 2048 if states.is_cpu else max(2048, _LOGITS_ON_A_GPU // len(states))
    return [slice(start, start + size) for start in range(0, len(weight), size)]


def _logits(states: Tensor, weight: Tensor, bias: Tensor | None, part: slice) -> Tensor:
    return linear(states, weight[part], None if bias is None else bias[part]).float()


class _LogSumExp(torch.autograd.Function):
    """A running softmax over the vocabulary, as in flash attention.

    The derivative by a state is the mean of the output embeddings under its softmax. That is found
    in the same pass, so a frozen head costs nothing on the way back.
    """

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None, grad: bool
    ) -> Tensor:
        peak = states.new_full((len(states), 1), -torch.inf, dtype=torch.float32)
        mass, mean = torch.zeros_like(peak), torch.zeros_like(states, dtype=torch.float32)
        for part in _slices(states, weight):
            logits = _logits(states, weight, bias, part)
            old, peak = peak, torch.maximum(peak, logits.amax(1, keepdim=True))
            odds, decay = logits.sub_(peak).exp_(), (old - peak).exp_()
            mass = mass * decay + odds.sum(1, keepdim=True)
            if grad:
                mean = mean * decay + linear(odds.to(weight.dtype), weight[part].T)
        normalizers = peak + mass.log()
        ctx.save_for_backward(states, weight, bias, normalizers, mean / mass)
        return normalizers[:, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, bias, normalizers, mean = ctx.saved_tensors
        gradient = gradient[:, None]
        for_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        for_bias = torch.empty_like(bias) if ctx.needs_input_grad[2] else None
        if for_weight is not None:
            states = states.to(weight.dtype)
            for part in _slices(states, weight):
                shares = _logits(states, weight, bias, part).sub_(normalizers).exp_() * gradient
                for_weight[part] = linear(shares.T.to(weight.dtype), states.T)
                if for_bias is not None:
                    for_bias[part] = shares.sum(0)
        return gradient * mean, for_weight, for_bias, None
