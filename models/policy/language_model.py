"""A base model, alone or under an adapter, with its log-probabilities cached by content."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from headwater.cache import Cache
from headwater.hashing import digest
from headwater.models.hub import ModelFiles
from headwater.models.loading import dtype_for, load_config, load_model, load_tokenizer
from headwater.models.policy.adapter import restore
from headwater.models.policy.rendering import Example, Renderer
from headwater.models.policy.scoring import Scorer
from headwater.progress import Progress

CPU_PAIRS = 128  # the cap on a CPU, where none is set


class LanguageModel:
    def __init__(
        self, files: ModelFiles, device: torch.device, cache: Cache, adapter: Path | None = None
    ) -> None:
        self.files, self.device, self._cache, self._adapter = files, device, cache, adapter

    @cached_property
    def scorer(self) -> Scorer:
        model = self.load()
        # Merging is faster, but in bfloat16 it would round a small adapter away.
        merge = self._adapter is not None and model.dtype == torch.float32
        return Scorer(model.merge_and_unload() if merge else model)

    def variant(self, adapter: bool) -> "LanguageModel":
        """A copy with or without the adapter, whose weights are freed when it goes out of use."""
        return LanguageModel(
            self.files, self.device, self._cache, self._adapter if adapter else None
        )

    def load(self) -> Any:
        model = load_model(self.files, "AutoModelForCausalLM", self.device, dtype_for(self.device))
        return restore(model, self._adapter) if self._adapter else model

    def renderer(self, max_length: int) -> Renderer:
        config = load_config(self.files).get_text_config()
        limit = getattr(config, "max_position_embeddings", None) or max_length
        return Renderer(load_tokenizer(self.files), min(max_length, limit))

    def cap(self, max_pairs: int | None) -> int | None:
        return max_pairs or (CPU_PAIRS if self.device.type == "cpu" else None)

    def log_probs(self, examples: Sequence[Example], task: str) -> torch.Tensor:
        """[examples, replies]. Each example runs alone, so that its value depends on no other."""
        adapter = (
            self._adapter.name if self._adapter else None
        )  # its folder is named by its version
        identity = self.files.identity(self._cache)
        recipe = digest(["reply log-probabilities", 1, identity, adapter, self.device.type])
        keys = [digest([e.prompt, [[b.tokens, b.scored] for b in e.branches]]) for e in examples]
        by_key = dict(zip(keys, examples, strict=True))

        def compute(missing: list[str]) -> Iterator[tuple[str, bytes]]:
            scorer = self.scorer
            progress = Progress(task, sum(len(by_key[key]) for key in missing))
            for key in missing:
                with torch.inference_mode():
                    value = scorer([by_key[key]])[0].cpu().numpy().tobytes()
                yield key, value
                progress.advance(len(by_key[key]))

        values = self._cache.fetch(recipe, keys, compute)
        return torch.from_numpy(np.stack([np.frombuffer(value, np.float32) for value in values]))
