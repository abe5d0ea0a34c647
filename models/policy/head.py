"""Log-probabilities of chosen tokens, without ever holding every row's logits."""

from typing import Any

import torch
from torch import Tensor, nn

from headwater.models.linear import linear

_LOGITS_ON_A_GPU = 2**26  # held at once


def token_log_probs(
    head: nn.Linear, states: Tensor, rows: Tensor, tokens: Tensor, temperature: float = 1.0
) -> Tensor:
    """Return, for each i, the log-probability of `tokens[i]` after `states[rows[i]]`."""
    bias: Tensor | None = head.bias
    if temperature != 1:
        states, bias = states / temperature, None if bias is None else bias / temperature
    logits = (states[rows].float() * head.weight[tokens].float()).sum(-1)
    if bias is not None:
        logits = logits + bias[tokens]
    normalizers = _LogSumExp.apply(states, head.weight, bias, torch.is_grad_enabled())
    return logits - normalizers[rows]  # type: ignore[no-any-return]


def _slices(states: Tensor, weight: Tensor) -> list[slice]:
    """Split the vocabulary into slices whose logits fit in the processor's cache."""
    size = 2048 if states.is_cpu else max(2048, _LOGITS_ON_A_GPU // len(states))
    return [slice(start, start + size) for start in range(0, len(weight), size)]


def _logits(states: Tensor, weight: Tensor, bias: Tensor | None, vocab: slice) -> Tensor:
    return linear(states, weight[vocab], None if bias is None else bias[vocab]).float()


class _LogSumExp(torch.autograd.Function):
    """The log of the softmax's denominator, by a running softmax as in flash attention.

    Its gradient for a state is the mean output embedding under that state's softmax. The forward
    pass computes that too, so a frozen head costs nothing in the backward pass.
    """

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None, needs_grad: bool
    ) -> Tensor:
        peak = states.new_full((len(states), 1), -torch.inf, dtype=torch.float32)
        mass, mean = torch.zeros_like(peak), torch.zeros_like(states, dtype=torch.float32)
        for vocab in _slices(states, weight):
            logits = _logits(states, weight, bias, vocab)
            old_peak, peak = peak, torch.maximum(peak, logits.amax(1, keepdim=True))
            exps, decay = logits.sub_(peak).exp_(), (old_peak - peak).exp_()
            mass = mass * decay + exps.sum(1, keepdim=True)
            if needs_grad:
                mean = mean * decay + linear(exps.to(weight.dtype), weight[vocab].T)
        normalizers = peak + mass.log()
        ctx.save_for_backward(states, weight, bias, normalizers, mean / mass)
        return normalizers[:, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, bias, normalizers, mean = ctx.saved_tensors
        gradient = gradient[:, None]
        grad_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        grad_bias = torch.empty_like(bias) if ctx.needs_input_grad[2] else None
        if grad_weight is not None:
            states = states.to(weight.dtype)
            for vocab in _slices(states, weight):
                logits = _logits(states, weight, bias, vocab)
                grad_logits = logits.sub_(normalizers).exp_() * gradient
                grad_weight[vocab] = linear(grad_logits.T.to(weight.dtype), states.T)
                if grad_bias is not None:
                    grad_bias[vocab] = grad_logits.sum(0)
        return gradient * mean, grad_weight, grad_bias, None
