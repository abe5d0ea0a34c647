"""A causal language model at some state of its weights, with its results cached by content."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headwater.hashing import digest
from headwater.models.hub import ModelFiles
from headwater.models.loading import (
    autocast,
    dtype_for,
    load_config,
    load_model,
    load_tokenizer,
    padded_length,
)
from headwater.models.policy.packing import Pack, PrefixGroup, distinct_tokens, families, sides_of
from headwater.models.policy.rendering import Renderer, TokenizedExample, TokenizedSequence
from headwater.models.policy.sampling import Request, Sampler, Sampling
from headwater.models.policy.scoring import Scorer
from headwater.models.replicas import shared_out
from headwater.progress import Progress
from headwater.storage.cache import Cache, Owners

KIND = "AutoModelForCausalLM"
CPU_PAIRS = 128  # the cap on a CPU, where none is set


@dataclass(frozen=True)
class Sample:
    text: str
    side: TokenizedSequence  # the prompt, and then the very tokens that were drawn
    stopped: bool  # it ended its turn before the limit


class CausalModel:
    """The base model, or a checkpoint of it. Nothing is loaded until a result is not cached."""

    frozen_layers = 0

    def __init__(
        self, files: ModelFiles, device: torch.device, cache: Cache, checkpoint: Path | None = None
    ) -> None:
        self.files, self.device, self.cache, self.checkpoint = files, device, cache, checkpoint
        self.dtype = dtype_for(device)
        self.version = checkpoint and checkpoint.name  # a stored folder is named by its version

    @cached_property
    def model(self) -> Any:
        if self.checkpoint is None:
            return load_model(self.files, KIND, self.device, self.dtype)
        from headwater.models.tuning import load_checkpoint, merged, unwrapped

        model = load_checkpoint(self.files, self.checkpoint, KIND, self.device)
        # Merging is faster, but in bfloat16 it would round a small adapter away.
        return merged(model) if model.dtype == torch.float32 else unwrapped(model)

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.files)

    @cached_property
    def scorer(self) -> Scorer:
        with self.precision():
            return Scorer(self.model, self.frozen_layers)

    @cached_property
    def sampler(self) -> Sampler:
        with self.precision():
            return Sampler(self.model, self.stops)

    @cached_property
    def stops(self) -> set[int]:
        return self.renderer().end_of_turn()

    def base(self) -> "CausalModel":
        base = CausalModel(self.files, self.device, self.cache)
        base.dtype = self.dtype
        return base

    def unload(self) -> None:
        for name in ("model", "scorer", "sampler"):
            vars(self).pop(name, None)

    def precision(self) -> AbstractContextManager[Any]:
        return autocast(self.device, self.dtype)

    def renderer(self, max_length: int | None = None) -> Renderer:
        config = load_config(self.files).get_text_config()
        limits = [max_length, getattr(config, "max_position_embeddings", None)]
        return Renderer(self.tokenizer, min(filter(None, limits), default=2048))

    def cap(self, max_pairs: int | None) -> int | None:
        return max_pairs or (CPU_PAIRS if self.device.type == "cpu" else None)

    def log_probs(self, examples: Sequence[TokenizedExample], task: str) -> Tensor:
        """[examples, sides]"""
        groups = families(examples)
        found = self.score(list(map(sides_of, groups)), task, list(map(_rows, groups)))
        # The same conversation may stand in two families, and get other low bits in each.
        scores: dict[int, list[float]] = {}
        for family, values in zip(groups, found, strict=True):
            scores |= {id(example): [values[side] for side in example.sides] for example in family}
        return torch.tensor([scores[id(example)] for example in examples])

    def score(
        self, groups: Sequence[Sequence[TokenizedSequence]], task: str, owners: Owners = ()
    ) -> list[dict[TokenizedSequence, float]]:
        """Each group runs alone, so that its values depend on no other."""
        items = [sorted(set(group)) for group in groups]
        rows = dict(zip(map(tuple, items), owners, strict=False))

        def compute(
            missing: list[list[TokenizedSequence]],
        ) -> Iterator[tuple[list[TokenizedSequence], bytes]]:
            scorer, progress = self.scorer, Progress(task, sum(map(distinct_tokens, missing)))
            for sides in missing:
                own = [rows[tuple(sides)]] if rows else []
                with torch.no_grad(), self.precision():
                    values = scorer(sides, self._lower([sides], own))
                yield sides, values.cpu().numpy().tobytes()
                progress.advance(distinct_tokens(sides))

        recipe = self._recipe("scores", self.version)
        found = self.cache.fetch(recipe, items, shared_out(compute), () if self.version else owners)
        return [
            dict(zip(sides, np.frombuffer(value, np.float32).tolist(), strict=True))
            for sides, value in zip(items, found, strict=True)
        ]

    def live_log_probs(self, together: Sequence[PrefixGroup]) -> Tensor:
        """[examples, sides], in one pass, uncached and with gradients."""
        groups = [sorted(set(sides_of(family))) for family in together]
        examples = [example for family in together for example in family]
        with self.precision():
            lower = self._lower(groups, list(map(_rows, together)))
            return self.scorer(sides_of(examples), lower).view(len(examples), -1)

    def sample(
        self, requests: Sequence[Request], how: Sampling, task: str, owners: Owners = ()
    ) -> list[Sample]:
        def compute(missing: list[Request]) -> Iterator[tuple[Request, bytes]]:
            with self.precision():
                for request, tokens in self.sampler(missing, how, task):
                    yield request, json.dumps(tokens).encode()

        recipe = self._recipe("samples", self.version, asdict(how))
        found = self.cache.fetch(
            recipe, requests, shared_out(compute), () if self.version else owners
        )
        return list(map(self._as_sample, requests, map(json.loads, found)))

    def sample_afresh(self, requests: Sequence[Request], how: Sampling) -> list[Sample]:
        """From the weights as they are this moment. Nothing is cached."""
        with self.precision():
            replies = dict(self.sampler(list(dict.fromkeys(requests)), how, None))
        return [self._as_sample(request, replies[request]) for request in requests]

    def _as_sample(self, request: Request, reply: Sequence[int]) -> Sample:
        return Sample(
            self.tokenizer.decode(reply, skip_special_tokens=True).strip(),
            TokenizedSequence(
                (*request.prompt, *reply), (False,) * len(request.prompt) + (True,) * len(reply)
            ),
            reply[-1] in self.stops,
        )

    def _lower(
        self, groups: Sequence[list[TokenizedSequence]], owners: Owners
    ) -> Callable[[Pack], Tensor]:
        """The frozen layers' output never changes, so each group's is computed once and kept."""

        def compute(
            missing: list[list[TokenizedSequence]],
        ) -> Iterator[tuple[list[TokenizedSequence], bytes]]:
            for sides in missing:
                yield sides, self.scorer.lower_states(Pack(sides)).float().cpu().numpy().tobytes()

        def assemble(pack: Pack) -> Tensor:
            recipe = self._recipe("lower layers", self.frozen_layers, str(self.model.dtype))
            width = self.model.config.get_text_config().hidden_size
            states = np.zeros((padded_length(len(pack.tokens)), width), np.float32)
            for sides, value in zip(
                groups, self.cache.fetch(recipe, groups, compute, owners), strict=True
            ):
                own = np.frombuffer(value, np.float32).reshape(-1, width)
                for side, path in Pack(sides).paths.items():
                    states[pack.paths[side]] = own[path]
            return torch.from_numpy(states).to(self.device, self.model.dtype)

        return assemble

    def _recipe(self, *what: Any) -> str:
        return digest([*what, 2, self._identity, self.device.type, str(self.dtype)])

    @cached_property
    def _identity(self) -> str:
        return self.files.identity(self.cache)


def _rows(family: PrefixGroup) -> set[str]:
    owners = [example.lesson.origin.owners for example in family]
    return {row for own in owners for row in own} if all(owners) else set()
