"""A fine-tuned reward model: a transformer with one output, under the Bradley-Terry loss."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from headwater.hashing import digest
from headwater.models import memory
from headwater.models.batching import equal_length_batches
from headwater.models.hub import ModelFiles
from headwater.models.loading import autocast, load_model, load_tokenizer, seeded
from headwater.models.serving.encoders import context_length, encode_pairs
from headwater.models.serving.pretrained import dtype_for
from headwater.models.training import Batch, Report, train
from headwater.models.tuning import load_checkpoint, make_trainable
from headwater.progress import Progress
from headwater.records.comparisons import Comparison
from headwater.records.examples import Messages
from headwater.records.schema import question_text, reply_text
from headwater.settings.training import RewardModelSettings
from headwater.stats.intervals import Floats
from headwater.storage.intermediates import Intermediates, phase_in

KIND = "AutoModelForSequenceClassification"
_HEAD = {"num_labels": 1, "ignore_mismatched_sizes": True}


class TransformerReward:
    def __init__(self, model: Any, base: ModelFiles, max_length: int | None) -> None:
        self.model, self.tokenizer = model, load_tokenizer(base)
        self.tokens = 0  # computed in training
        config = model.config.get_text_config()
        self._limit = context_length(model, self.tokenizer, max_length)
        if getattr(config, "pad_token_id", None) is None:  # a decoder scores the last other token
            config.pad_token_id = self.tokenizer.pad_token_id or self.tokenizer.eos_token_id
        self._pad = model.config.pad_token_id = config.pad_token_id

    @classmethod
    def untrained(
        cls, base: ModelFiles, device: torch.device, settings: RewardModelSettings, seed: int
    ) -> "TransformerReward":
        dtype = torch.float32 if settings.weights == "all" else dtype_for(device)
        with seeded(seed):  # the head is new
            model = load_model(base, KIND, device, dtype, **_HEAD)
        return cls(make_trainable(model, KIND, settings, seed), base, settings.max_length)

    @classmethod
    def load(
        cls, base: ModelFiles, folder: Path, device: torch.device, max_length: int | None
    ) -> "TransformerReward":
        model = load_checkpoint(base, folder, KIND, device, exact=True, **_HEAD)
        return cls(model, base, max_length)

    def __call__(self, sides: Sequence[tuple[Messages, Messages]]) -> Floats:
        """Return the reward of each (prompt, reply)."""
        scores, progress = [], Progress(f"Scoring {len(sides):,} replies", len(sides))
        for start in range(0, len(sides), 256):
            with torch.no_grad():
                scores += self.scores(self._encode(sides[start : start + 256])).tolist()
            progress.advance(256)
        return np.array(scores)

    def fit(
        self,
        pairs: Sequence[Comparison],
        settings: RewardModelSettings,
        seed: int,
        report: Report,
        intermediates: Intermediates | None,
        base_identity: str = "",
        source_weights: Mapping[str, float] = {},
    ) -> list[float]:
        def weights_of(members: Sequence[Comparison]) -> list[float]:
            return [source_weights.get(pair.origin.source, 1.0) for pair in members]

        def losses(texts: list[list[int]], weights: list[float]) -> Iterator[Tensor]:
            size = 2 * max(1, len(texts) // 2 >> memory.shortages)
            for start in range(0, len(texts), size):
                chosen, rejected = self.scores(texts[start : start + size]).view(-1, 2).T
                shares = chosen.new_tensor(weights[start // 2 :][: len(chosen)])
                yield -shares * logsigmoid(chosen - rejected)

        batches = []
        for epoch in range(settings.epochs):
            order = sorted(pairs, key=lambda pair: digest([seed, epoch, pair.sides]))
            for start in range(0, len(order), settings.batch_size):
                members = order[start : start + settings.batch_size]
                texts = self._encode([side for pair in members for side in pair.sides])
                ids = [pair.origin.id for pair in members]
                weights = weights_of(members)
                step, tokens = partial(losses, texts, weights), sum(map(len, texts))
                batches.append(Batch(step, ids, tokens, weight=fmean(weights)))
        self.tokens = sum(batch.tokens for batch in batches)
        relevant = settings.model_dump(
            exclude={"encoder", "shards", "period", "checkpoint_seconds"}
        )
        setup = [base_identity, self.model.device.type, relevant, seed]
        fingerprint = [setup, [pair.sides for pair in pairs], weights_of(pairs)]
        with phase_in(intermediates, fingerprint, self.tokens) as (file, _):
            return train(self.model, batches, settings, report, file, "Training the reward model")

    def scores(self, texts: Sequence[Sequence[int]]) -> Tensor:
        device, scores = self.model.device, dict[int, Tensor]()
        for batch, ids, mask in equal_length_batches(texts, self._pad, self._limit):
            with autocast(device, dtype_for(device)):
                output = self.model(input_ids=ids.to(device), attention_mask=mask.to(device))
            scores |= dict(zip(batch, output.logits[:, 0].float(), strict=True))
        return torch.stack([scores[index] for index in range(len(texts))])

    def _encode(self, sides: Sequence[tuple[Messages, Messages]]) -> list[list[int]]:
        questions = [question_text(prompt) for prompt, _ in sides]
        replies = [reply_text(reply) for _, reply in sides]
        return encode_pairs(self.tokenizer, questions, replies, self._limit)
