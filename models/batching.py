"""Batch token sequences so that no result depends on the other sequences in its batch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from headwater.models.loading import padded_length


def equal_length_batches(
    sequences: Sequence[Sequence[int]], pad: int, limit: int, batch_tokens: int = 2048
) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Yield each batch's indices, token ids and mask, padded on the right to at most `limit`."""
    by_length = defaultdict(list)
    for index, ids in enumerate(sequences):
        by_length[min(padded_length(len(ids)), limit)].append(index)
    for length, indices in by_length.items():
        size = max(1, batch_tokens // length)
        for start in range(0, len(indices), size):
            batch = indices[start : start + size]
            rows = [sequences[index] for index in batch]
            tokens = torch.tensor([[*row, *[pad] * (length - len(row))] for row in rows])
            mask = torch.arange(length) < torch.tensor([[len(row)] for row in rows])
            yield batch, tokens, mask.long()
