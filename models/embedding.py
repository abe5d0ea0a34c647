"""Sentence embeddings: pooled as their encoder says, of unit length, and cached by content."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from headwater.hashing import digest
from headwater.models.batching import equal_length_batches
from headwater.models.hub import ModelFiles
from headwater.models.loading import LIBRARY_VERSIONS, load_model, load_tokenizer
from headwater.models.serving.encoders import averaged, pooled, windows
from headwater.progress import Progress
from headwater.storage.cache import Cache, Owners

MAX_TOKENS = 256


class Embedder:
    def __init__(
        self,
        files: ModelFiles,
        device: torch.device,
        cache: Cache,
        pooling: str | None = None,
        whole: bool = False,
    ) -> None:
        """With `whole`, a text is read to its end, in windows. Otherwise only its first is read."""
        self._files, self._device, self._cache, self._whole = files, device, cache, whole
        self._pooling = pooling or files.pooling()
        model = [files.identity(cache), device.type, LIBRARY_VERSIONS]
        self._cache_key = digest([f"{self._pooling}-pooled embedding", 2, whole, *model])

    def __call__(self, texts: Sequence[str], owners: Owners = ()) -> NDArray[np.float32]:
        """Return [texts, width] embeddings. The encoder is loaded only if a text is not cached."""
        compute = partial(self._cache.spread, self._compute)
        values = self._cache.fetch(self._cache_key, texts, compute, owners)
        return np.stack([np.frombuffer(value, np.float32) for value in values])

    def _compute(self, texts: list[str]) -> Iterator[tuple[str, bytes]]:
        tokenizer = load_tokenizer(self._files)
        model = load_model(self._files, "AutoModel", self._device, torch.float32)
        limit = min(MAX_TOKENS, getattr(model.config, "max_position_embeddings", MAX_TOKENS))
        encoded = [windows(tokenizer, text, limit, self._whole) for text in texts]
        places = [(text, n) for text, parts in enumerate(encoded) for n in range(len(parts))]
        tokens = [encoded[text][n] for text, n in places]
        progress = Progress(f"Embedding {len(texts):,} texts", sum(map(len, tokens)))
        pending: dict[int, dict[int, torch.Tensor]] = defaultdict(dict)  # by text, then by window
        for batch, ids, mask in equal_length_batches(tokens, tokenizer.pad_token_id or 0, limit):
            with torch.inference_mode():
                output = model(ids.to(self._device), attention_mask=mask.to(self._device))
            for index, states in zip(batch, output.last_hidden_state, strict=True):
                text, window = places[index]
                pending[text][window] = pooled(states[: len(tokens[index])], self._pooling)
                if len(pending[text]) == len(encoded[text]):
                    vectors = [vector for _, vector in sorted(pending.pop(text).items())]
                    yield texts[text], averaged(vectors, encoded[text]).cpu().numpy().tobytes()
            progress.advance(int(mask.sum()))


def seconds_to_embed(files: ModelFiles, device: torch.device, texts: Sequence[str]) -> float:
    """Estimate the time to embed texts that are not cached, from a sample of them."""
    embed, times = Embedder(files, device, Cache(), whole=True), []
    sample = texts[:: 1 + len(texts) // 32]
    for batch in (["Warm up."], ["Load."], [*sample, "Time."]):
        started = time.perf_counter()
        embed(batch)
        times.append(time.perf_counter() - started)
    scale = sum(map(len, texts)) / max(sum(map(len, sample)), 1)
    return times[0] + max(times[2] - times[1], 0) * scale
