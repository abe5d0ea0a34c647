"""Sentence embeddings: pooled as their encoder says, of unit length, and cached by content."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from headwater.hashing import digest
from headwater.models.batching import equal_length_batches
from headwater.models.hub import ModelFiles
from headwater.models.loading import LIBRARY_VERSIONS, load_model, load_tokenizer
from headwater.models.serving.encoders import pooled
from headwater.progress import Progress
from headwater.storage.cache import Cache, Owners

MAX_TOKENS = 256


class Embedder:
    def __init__(
        self, files: ModelFiles, device: torch.device, cache: Cache, pooling: str | None = None
    ) -> None:
        self._files, self._device, self._cache = files, device, cache
        self._pooling = pooling or files.pooling()
        model = [files.identity(cache), device.type, LIBRARY_VERSIONS]
        self._cache_key = digest([f"{self._pooling}-pooled embedding", 2, *model])

    def __call__(self, texts: Sequence[str], owners: Owners = ()) -> NDArray[np.float32]:
        """Return [texts, width] embeddings. The encoder is loaded only if a text is not cached."""
        compute = partial(self._cache.spread, self._compute)
        values = self._cache.fetch(self._cache_key, texts, compute, owners)
        return np.stack([np.frombuffer(value, np.float32) for value in values])

    def _compute(self, texts: list[str]) -> Iterator[tuple[str, bytes]]:
        tokenizer = load_tokenizer(self._files)
        model = load_model(self._files, "AutoModel", self._device, torch.float32)
        limit = min(MAX_TOKENS, getattr(model.config, "max_position_embeddings", MAX_TOKENS))
        pad = tokenizer.pad_token_id or 0
        encoded = tokenizer(texts, truncation=True, max_length=limit)
        tokens = [ids or [pad] for ids in encoded.input_ids]
        progress = Progress(f"Embedding {len(texts):,} texts", sum(map(len, tokens)))
        for batch, ids, mask in equal_length_batches(tokens, pad, limit):
            with torch.inference_mode():
                output = model(ids.to(self._device), attention_mask=mask.to(self._device))
            for index, states in zip(batch, output.last_hidden_state, strict=True):
                vector = pooled(states[: len(tokens[index])], self._pooling)
                yield texts[index], vector.cpu().numpy().tobytes()
            progress.advance(int(mask.sum()))
