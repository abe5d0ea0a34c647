"""Attention over a prefix tree, branch by branch, with no mask over the whole pack.

A branch is a run of rows that follow one another in a conversation. It attends to its ancestors
and, causally, to itself. That is the pattern of a fused kernel with a key-value cache.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

# The spans of rows that a branch attends to. The last is the branch itself.
Branch = list[slice]

# Up to this many keys, a CPU's fused kernel is slower in bfloat16 than two plain products.
_SHORT = 1024


class Attention(Protocol):
    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        """Attend in one layer. All the tensors are [batch, heads, tokens, width]."""


class TreeAttention:
    def __init__(self, branches: Sequence[Branch]) -> None:
        self._branches = branches

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        lengths = [branch[-1].stop - branch[-1].start for branch in self._branches]
        query, key, attended = query.to(value.dtype), key.to(value.dtype), []
        for branch, queries in zip(self._branches, query.split(lengths, 2), strict=True):
            keys, values = (torch.cat([t[:, :, span] for span in branch], 2) for t in (key, value))
            attended.append(_attend_causally(queries, keys, values, scale).transpose(1, 2))
        return torch.cat(attended, 1).transpose(1, 2)


def _attend_causally(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """Attend with queries that belong to the last of the keys."""
    (_, heads, rows, width), (_, groups, keys, _) = query.shape, key.shape
    if not (query.is_cpu and query.dtype == torch.bfloat16 and keys <= _SHORT):
        causal = causal_lower_right(rows, keys)
        return scaled_dot_product_attention(query, key, value, causal, scale=scale, enable_gqa=True)
    scores = torch.bmm(query.reshape(groups, -1, width), key[0].mT).view(heads, rows, keys)
    future = scores.new_full((rows, keys), -torch.inf).triu(keys - rows + 1)
    weights = torch.add(future, scores, alpha=scale or width**-0.5).softmax(-1)
    return torch.bmm(weights.view(groups, -1, keys), value[0]).view(1, heads, rows, -1)


@contextmanager
def custom_attention(model: Any) -> Iterator[None]:
    """Make the model attend by the `Attention` that it is given as the argument `attention`."""
    config = model.config.get_text_config()
    original, config._attn_implementation = config._attn_implementation, "headwater"
    try:
        yield
    finally:
        config._attn_implementation = original


def _attend(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, _: Any, **options: Any
) -> tuple[Tensor, None]:
    if options.get("s_aux") is not None:
        raise ValueError("attention sinks need the model's own attention")
    attended = options["attention"].attend(layer, query, key, value, options.get("scaling"))
    return attended.transpose(1, 2).contiguous(), None


AttentionInterface.register("headwater", _attend)
