"""A causal language model at some state of its weights, with its results cached by content."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from headwater.hashing import digest
from headwater.models import loading
from headwater.models.hub import ModelFiles
from headwater.models.memory import in_halves
from headwater.models.policy import packing
from headwater.models.policy.budget import MAX_ROWS
from headwater.models.policy.packing import (
    Pack,
    PrefixGroup,
    distinct_tokens,
    prefix_groups,
    runs_within,
    sequences_of,
    side_sums,
)
from headwater.models.policy.rendering import Renderer, TokenizedExample, TokenizedSequence
from headwater.models.policy.sampling import Request, Sampler, Sampling
from headwater.models.policy.scoring import Scorer
from headwater.models.replicas import distributed
from headwater.models.serving.pretrained import dtype_for
from headwater.models.serving.replies import ReplyFormat
from headwater.models.serving.template import ChatTemplate
from headwater.progress import Progress
from headwater.records.schema import Message, reply_text
from headwater.storage.cache import Cache, Owners

KIND = "AutoModelForCausalLM"

Group = list[TokenizedSequence]  # sequences that are computed, and cached, together


@dataclass(frozen=True)
class Sample:
    message: Message
    sequence: TokenizedSequence  # the prompt, then the sampled tokens exactly as they were drawn
    stopped: bool  # it ended its turn before the limit

    @property
    def text(self) -> str:
        """What it says and the tools that it calls, without its reasoning."""
        return reply_text([self.message])


class CausalModel:
    """A base model or a checkpoint of it. Its weights load only when a result is not cached."""

    frozen_layers = 0

    def __init__(
        self,
        files: ModelFiles,
        device: torch.device,
        cache: Cache,
        checkpoint: Path | None = None,
        thinking: bool = False,
    ) -> None:
        self.files, self.device, self.cache, self.checkpoint = files, device, cache, checkpoint
        self.dtype, self.thinking = dtype_for(device), thinking
        self.version = checkpoint and checkpoint.name  # a stored folder is named by its version

    @cached_property
    def model(self) -> Any:
        if self.checkpoint is None:
            return loading.load_model(self.files, KIND, self.device, self.dtype)
        from headwater.models.tuning import load_checkpoint, merged, unwrapped

        model = load_checkpoint(self.files, self.checkpoint, KIND, self.device)
        # Merging is faster, but into narrower weights it would round a small adapter away.
        is_exact = model.dtype == torch.float32 and not self.files.four_bit
        return merged(model) if is_exact else unwrapped(model)

    @cached_property
    def tokenizer(self) -> Any:
        return loading.load_tokenizer(self.files)

    @cached_property
    def scorer(self) -> Scorer:
        with self.precision():
            return Scorer(self.model, self.frozen_layers)

    @cached_property
    def sampler(self) -> Sampler:
        with self.precision():
            return Sampler(self.model, self.stop_tokens)

    @cached_property
    def replies(self) -> ReplyFormat:
        return ReplyFormat(ChatTemplate(self.tokenizer), self.files.stop_tokens())

    @property
    def stop_tokens(self) -> set[int]:
        return self.replies.stop_tokens

    def base(self) -> "CausalModel":
        base = CausalModel(self.files, self.device, self.cache, thinking=self.thinking)
        base.dtype = self.dtype
        return base

    def unload(self) -> None:
        for name in ("model", "scorer", "sampler"):
            vars(self).pop(name, None)

    def precision(self) -> AbstractContextManager[Any]:
        return loading.autocast(self.device, self.dtype)

    def renderer(self, max_length: int | None = None) -> Renderer:
        config = loading.load_config(self.files).get_text_config()
        limits = [max_length, getattr(config, "max_position_embeddings", None)]
        return Renderer(self.replies, min(filter(None, limits), default=2048), self.thinking)

    def log_probs(self, examples: Sequence[TokenizedExample], task: str) -> Tensor:
        """Return the [examples, sides] log-probabilities of the replies, through the cache."""
        groups = prefix_groups(examples)
        results = self.score(list(map(sequences_of, groups)), task, list(map(_owners, groups)))
        # Look up by example: one sequence may be in two groups, and get other low bits in each.
        scores: dict[int, list[float]] = {}
        for group, result in zip(groups, results, strict=True):
            scores |= {
                id(example): [sum(map(result.__getitem__, side)) for side in example.sides]
                for example in group
            }
        return torch.tensor([scores[id(example)] for example in examples])

    def score(
        self, groups: Sequence[Sequence[TokenizedSequence]], task: str, owners: Owners = ()
    ) -> list[dict[TokenizedSequence, float]]:
        """Return each reply's log-probability. Each group runs alone, so no other affects it."""
        unique = [sorted(set(group)) for group in groups]
        owners_of = dict(zip(map(tuple, unique), owners, strict=False))

        def compute(missing: list[Group]) -> Iterator[tuple[Group, bytes]]:
            progress = Progress(task, sum(map(distinct_tokens, missing)))
            for group in missing:
                one_pass = partial(self._one_pass, [owners_of[tuple(group)]] if owners_of else [])
                runs = runs_within(group, lambda sequence: [sequence], MAX_ROWS)
                scores = [score for run in runs for score in in_halves(one_pass, run)]
                yield group, np.array(scores, np.float32).tobytes()
                progress.advance(distinct_tokens(group))

        key = self._cache_key("scores", self.version)
        values = self.cache.fetch(key, unique, distributed(compute), () if self.version else owners)
        return [
            dict(zip(group, np.frombuffer(value, np.float32).tolist(), strict=True))
            for group, value in zip(unique, values, strict=True)
        ]

    def live_log_probs(self, groups: Sequence[PrefixGroup]) -> Tensor:
        """Return [examples, sides] log-probabilities from one pass, uncached and with gradients."""
        unique = [sorted(set(sequences_of(group))) for group in groups]
        examples = packing.examples_of(groups)
        frozen_states = partial(self._frozen_states, unique, list(map(_owners, groups)))
        with self.precision():
            return side_sums(examples, self.scorer(sequences_of(examples), frozen_states))

    def score_groups(
        self, groups: Sequence[PrefixGroup], select: Callable[[Iterable[Any]], Iterator[Any]] = iter
    ) -> Iterator[tuple[list[TokenizedExample], Tensor]]:
        """Yield the examples of each forward pass that `select` keeps, and `live_log_probs`."""
        with self.precision():
            passes = list(self.scorer.budget.passes(groups))
        for packed in select(passes):
            yield packing.examples_of(packed), self.live_log_probs(packed)

    def sample(
        self, requests: Sequence[Request], sampling: Sampling, task: str, owners: Owners = ()
    ) -> list[Sample]:
        """Return a reply to each request, through the cache."""

        def compute(missing: list[Request]) -> Iterator[tuple[Request, bytes]]:
            with self.precision():
                for request, tokens in self.sampler(missing, sampling, task):
                    yield request, json.dumps(tokens).encode()

        key = self._cache_key("samples", self.version, asdict(sampling), sorted(self.stop_tokens))
        owners = () if self.version else owners  # a tuned model's reply may stem from any row
        values = self.cache.fetch(key, requests, distributed(compute), owners)
        return list(map(self._as_sample, requests, map(json.loads, values)))

    def sample_uncached(self, requests: Sequence[Request], sampling: Sampling) -> list[Sample]:
        """Return a reply to each request from the current weights, without the cache."""
        with self.precision():
            replies = dict(self.sampler(list(dict.fromkeys(requests)), sampling, None))
        return [self._as_sample(request, replies[request]) for request in requests]

    def _as_sample(self, request: Request, reply: Sequence[int]) -> Sample:
        fields = self.replies.read(request.prompt, reply)
        if "tool_calls" in fields:
            fields["tool_calls"] = json.dumps(fields["tool_calls"], ensure_ascii=False)
        sequence = TokenizedSequence.join(request.prompt, reply)
        return Sample(cast(Message, fields), sequence, stopped=reply[-1] in self.stop_tokens)

    @torch.no_grad()
    def _one_pass(self, owners: Owners, sequences: Sequence[TokenizedSequence]) -> list[float]:
        with self.precision():
            frozen_states = partial(self._frozen_states, [list(sequences)], owners)
            return self.scorer(sequences, frozen_states).tolist()

    def _frozen_states(self, groups: Sequence[Group], owners: Owners, pack: Pack) -> Tensor:
        """Return the frozen layers' output for a pack of these groups. Each group's is cached."""

        def compute(missing: list[Group]) -> Iterator[tuple[Group, bytes]]:
            for group in missing:
                yield group, self.scorer.lower_states(Pack(group)).float().cpu().numpy().tobytes()

        key = self._cache_key("lower layers", self.frozen_layers, str(self.model.dtype))
        width = self.model.config.get_text_config().hidden_size
        states = np.zeros((loading.padded_length(len(pack.tokens)), width), np.float32)
        values = self.cache.fetch(key, groups, compute, owners)
        for group, value in zip(groups, values, strict=True):
            group_states = np.frombuffer(value, np.float32).reshape(-1, width)
            for sequence, path in Pack(group).paths.items():
                states[pack.paths[sequence]] = group_states[path]
        return torch.from_numpy(states).to(self.device, self.model.dtype)

    def _cache_key(self, *details: Any) -> str:
        return self._fingerprint(*details, loading.LIBRARY_VERSIONS)

    def _fingerprint(self, *details: Any) -> str:
        """Hash `details` with the model and device. Stored phases are found by this hash."""
        return digest([*details, 3, self._identity, self.device.type, str(self.dtype)])

    @cached_property
    def _identity(self) -> str:
        return self.files.identity(self.cache) + " in 4 bits" * self.files.four_bit


def _owners(group: PrefixGroup) -> set[str]:
    """Return the rows that a group comes from, or none if any of its examples has no owner."""
    owners = [example.raw.origin.owners for example in group]
    return {row for rows in owners for row in rows} if all(owners) else set()
