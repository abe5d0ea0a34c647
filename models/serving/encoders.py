"""How texts are put to an encoder, in one way for training and serving."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def pooled(states: Tensor, pooling: str) -> Tensor:
    """Turn a text's [tokens, width] states into one vector of unit length."""
    by_mode = {"mean": states.mean(0), "max": states.amax(0), "cls": states[0]}
    return torch.nn.functional.normalize(by_mode.get(pooling, states[-1]), dim=0)


def encode_pairs(
    tokenizer: Any, prompts: Sequence[str], replies: Sequence[str], limit: int
) -> list[list[int]]:
    """Tokenize each prompt with its reply. A blank line parts them where no token does."""
    replies = replies if tokenizer.sep_token else [f"\n\n{reply}" for reply in replies]
    return list(tokenizer(prompts, replies, truncation=True, max_length=limit).input_ids)
