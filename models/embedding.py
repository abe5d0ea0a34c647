"""Sentence embeddings: mean-pooled, of unit length, and cached by content."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from headwater.cache import Cache
from headwater.hashing import digest
from headwater.models.hub import ModelFiles
from headwater.models.loading import load_model, load_tokenizer, padded_length
from headwater.progress import Progress

MAX_TOKENS = 256
_BATCH_TOKENS = 2048


class Embedder:
    def __init__(self, files: ModelFiles, device: torch.device, cache: Cache) -> None:
        self._files, self._device, self._cache = files, device, cache
        self._recipe = digest(["mean-pooled embedding", 1, files.identity(cache), device.type])

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """[texts, width]. The encoder is loaded only if some text is new."""
        values = self._cache.fetch(self._recipe, texts, self._compute)
        return np.stack([np.frombuffer(value, np.float32) for value in values])

    def _compute(self, texts: list[str]) -> Iterator[tuple[str, bytes]]:
        tokenizer = load_tokenizer(self._files)
        model = load_model(self._files, "AutoModel", self._device, torch.float32)
        limit = min(MAX_TOKENS, getattr(model.config, "max_position_embeddings", MAX_TOKENS))
        pad = tokenizer.pad_token_id or 0
        tokens = [
            ids or [pad] for ids in tokenizer(texts, truncation=True, max_length=limit).input_ids
        ]
        by_length = defaultdict(list)
        for index, ids in enumerate(tokens):
            by_length[min(padded_length(len(ids)), limit)].append(index)
        progress = Progress(f"Embedding {len(texts):,} texts", sum(map(len, tokens)))
        for length, indices in by_length.items():
            for batch in torch.tensor(indices).split(_BATCH_TOKENS // length):
                rows = [tokens[index] for index in batch]
                ids = torch.tensor([row + [pad] * (length - len(row)) for row in rows])
                mask = torch.arange(length) < torch.tensor([[len(row)] for row in rows])
                with torch.inference_mode():
                    output = model(
                        ids.to(self._device), attention_mask=mask.long().to(self._device)
                    )
                for index, row, states in zip(batch, rows, output.last_hidden_state, strict=True):
                    vector = torch.nn.functional.normalize(states[: len(row)].mean(0), dim=0)
                    yield texts[index], vector.cpu().numpy().tobytes()
                progress.advance(int(mask.sum()))
