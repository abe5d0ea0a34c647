"""How texts are put to an encoder, in one way for training and serving."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def pooled(states: Tensor, pooling: str) -> Tensor:
    """Turn a text's [tokens, width] states into one vector of unit length."""
    by_mode = {"mean": states.mean(0), "max": states.amax(0), "cls": states[0]}
    return torch.nn.functional.normalize(by_mode.get(pooling, states[-1]), dim=0)


def windows(tokenizer: Any, text: str, limit: int, whole: bool) -> list[list[int]]:
    """Tokenize a text in consecutive windows of `limit` tokens, or only its first window."""
    encoded = tokenizer(text, truncation=True, max_length=limit, return_overflowing_tokens=True)
    return [ids or [tokenizer.pad_token_id or 0] for ids in encoded.input_ids][
        : None if whole else 1
    ]


def averaged(vectors: Sequence[Tensor], windows: Sequence[Sequence[int]]) -> Tensor:
    """Combine the vectors of a text's windows, each by its length, into one of unit length."""
    if len(vectors) == 1:
        return vectors[0]
    lengths = vectors[0].new_tensor(list(map(len, windows)))
    return torch.nn.functional.normalize((torch.stack([*vectors]) * lengths[:, None]).sum(0), dim=0)


def context_length(model: Any, tokenizer: Any, limit: int | None) -> int:
    """Return the most tokens that a model can read, or `limit` if that is less."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return int(min(filter(None, [limit, positions, tokenizer.model_max_length, 2**31])))


def encode_pairs(
    tokenizer: Any, prompts: Sequence[str], replies: Sequence[str], limit: int
) -> list[list[int]]:
    """Tokenize each prompt with its reply. A blank line parts them where no token does."""
    replies = replies if tokenizer.sep_token else [f"\n\n{reply}" for reply in replies]
    return list(tokenizer(prompts, replies, truncation=True, max_length=limit).input_ids)
