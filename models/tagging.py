"""Named entities from any token-classification model, over texts of any length."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from headwater.compute.protocols import Entity
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.models.batching import equal_length_batches
from headwater.models.hub import ModelFiles
from headwater.models.loading import choose_device, load_config, load_model, load_tokenizer
from headwater.storage.cache import Cache

_WINDOW = 256  # tokens; neighbouring windows share a quarter
_SCHEME = re.compile(r"^[BIESLU]-")

Offsets = tuple[int, int]
Probabilities = NDArray[np.float32]  # of being outside any entity, and then of each label
Tokens = dict[Offsets, tuple[int, int, Probabilities]]  # context around it, word index, scores


class TokenTagger:
    """Finds entities in overlapping windows of a text. The weights load on first use."""

    def __init__(self, files: ModelFiles, device: str, cache: Cache) -> None:
        self._files, self._device = files, choose_device(device)
        self.identity = digest([files.identity(cache), self._device.type])
        config = load_config(files)
        self._classes = [_SCHEME.sub("", name) for _, name in sorted(config.id2label.items())]
        if "O" not in self._classes:
            raise InputError(
                f"{files.setting} names {files.reference}, which is no token-classification model:"
                " it has no label O. Name one that finds entities."
            )
        self.labels = sorted(set(self._classes) - {"O"})
        self._window = min(_WINDOW, getattr(config, "max_position_embeddings", _WINDOW))

    def __getstate__(self) -> dict[str, object]:
        """Pickle without what was loaded, which a worker loads for itself."""
        return {k: v for k, v in vars(self).items() if k not in ("words", "_tokenizer", "_model")}

    @cached_property
    def words(self) -> Set[str]:
        """The words that the vocabulary holds as single tokens, in their case."""
        tokens = [token for token in self._tokenizer.get_vocab() if len(token) > 1]
        word_starts = [token[1:] for token in tokens if token[0] in "Ġ▁"]  # BPE's marks for them
        words = {word for word in word_starts or tokens if word.isalpha()}
        # A vocabulary without capitals cannot tell a name from a noun.
        return words if any(map(str.istitle, words)) else set()

    def __call__(self, texts: Sequence[str]) -> list[list[Entity]]:
        model, device = self._model, self._device
        encoded = self._tokenizer(
            list(texts),
            truncation=True,
            max_length=self._window,
            stride=self._window // 4,
            return_overflowing_tokens=True,
            split_special_tokens=True,
        )
        to_label = torch.tensor([[c == n for n in ["O", *self.labels]] for c in self._classes])
        tokens: list[Tokens] = [{} for _ in texts]
        pad = self._tokenizer.pad_token_id or 0
        for batch, ids, mask in equal_length_batches(encoded.input_ids, pad, self._window):
            with torch.inference_mode():
                logits = model(ids.to(device), attention_mask=mask.to(device)).logits
            merged = (logits.softmax(-1).cpu()[..., None] * to_label).sum(-2).numpy()
            for window, probabilities in zip(batch, merged, strict=True):
                text_tokens = tokens[encoded.overflow_to_sample_mapping[window]]
                encoding = encoded.encodings[window]
                positions = list(zip(encoding.word_ids, encoding.offsets, strict=True))
                for index, (word, offsets) in enumerate(positions):
                    # Where two windows saw a token, believe the one that saw more around it.
                    context = min(index, len(positions) - index)
                    if word is not None and context > text_tokens.get(offsets, (-1,))[0]:
                        text_tokens[offsets] = context, word, probabilities[index]
        return [list(entities) for entities in map(self._entities, texts, tokens)]

    def _entities(self, text: str, tokens: Tokens) -> Iterator[Entity]:
        """Label each word by the mean of its tokens, and join neighbours with the same label."""
        by_word = defaultdict(list)
        for offsets, (_, word, probabilities) in sorted(tokens.items()):
            by_word[word].append((offsets, probabilities))
        words = []
        for subwords in by_word.values():
            spans, scores = zip(*subwords, strict=True)
            mean = scores[0] if len(scores) == 1 else np.mean(scores, axis=0)
            label = self.labels[mean[1:].argmax()] if mean[0] < 0.5 else ""
            words.append(Entity(spans[0][0], spans[-1][1], label, float(mean[1:].max())))
        for label, group in groupby(words, lambda word: word.label):
            run = list(group)
            if label and (value := re.search(r"(?s)\w(?:.*\w)?", text[run[0].start : run[-1].end])):
                start, score = run[0].start, max(word.score for word in run)
                yield Entity(start + value.start(), start + value.end(), label, score)

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self._files)

    @cached_property
    def _model(self) -> Any:
        kind = "AutoModelForTokenClassification"
        return load_model(self._files, kind, self._device, torch.float32)
