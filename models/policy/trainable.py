"""A model that trains on from where it stands, and can be set back. Nothing of it is cached."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import count, islice
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from headwater.hashing import digest
from headwater.models.layers import stack_of
from headwater.models.loading import load_model
from headwater.models.policy.causal_model import KIND, CausalModel, Sample
from headwater.models.policy.losses import likelihood_loss
from headwater.models.policy.packing import PACK_ROWS, distinct_tokens, families, fill, sides_of
from headwater.models.policy.rendering import TokenizedExample
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.training import Batch
from headwater.models.tuning import (
    has_adapter,
    load_checkpoint,
    make_trainable,
    merged,
    reopened,
    set_back,
    trainable,
    unwrapped,
)
from headwater.settings.training import TrainingSettings
from headwater.storage.cache import Cache

State = dict[str, Tensor]


class TrainableModel(CausalModel):
    def __init__(
        self, start: CausalModel, how: TrainingSettings, seed: int, keep_adapter: bool = False
    ) -> None:
        """With `keep_adapter`, a checkpoint's own adapter trains on. Otherwise it is merged in."""
        # The cache is its own, and in memory: the frozen layers' output is all that it keeps.
        super().__init__(start.files, start.device, Cache(), start.checkpoint)
        self._identity = "a pupil"
        exact = how.weights == "all" or not keep_adapter
        loaded = (
            load_checkpoint(self.files, self.checkpoint, KIND, self.device, exact)
            if self.checkpoint
            else load_model(
                self.files, KIND, self.device, torch.float32 if how.weights == "all" else self.dtype
            )
        )
        self.tuned = (
            reopened(loaded)
            if keep_adapter and has_adapter(loaded)
            else make_trainable(merged(loaded), KIND, how, seed)
        )
        self.weights = trainable(self.tuned)
        self.layers = stack_of(self.model)[1]
        trains = (any(w.requires_grad for w in layer.parameters()) for layer in self.layers)
        self.frozen_layers = next((at for at, own in enumerate(trains) if own), 0)

    @cached_property
    def model(self) -> Any:
        return unwrapped(self.tuned)

    def sample(
        self, requests: Sequence[Request], how: Sampling, task: str, *_: Any
    ) -> list[Sample]:
        self.version = digest([self.version, "has moved on"])
        return super().sample(requests, how, task)

    def state(self) -> State:
        return {name: weight.detach().clone() for name, weight in self.weights.items()}

    def restore(self, state: State) -> None:
        for name, weight in self.weights.items():
            weight.detach().copy_(state[name])

    def as_it_was(self, state: State) -> AbstractContextManager[None]:
        return set_back(self.weights, state)

    def packs(
        self, examples: Sequence[TokenizedExample]
    ) -> Iterator[tuple[list[TokenizedExample], Tensor]]:
        """A few examples at a time, with their live log-probabilities."""
        for together in fill(families(examples), PACK_ROWS[self.device.type]):
            yield [e for family in together for e in family], self.live_log_probs(together)

    def likelihood_losses(self, examples: Sequence[TokenizedExample]) -> Iterator[Tensor]:
        length = mean_length(examples)
        return (likelihood_loss(scores, length) for _, scores in self.packs(examples))


def mean_length(examples: Sequence[TokenizedExample]) -> float:
    return fmean(sum(example.sides[0].scored) for example in examples)


def deal(
    examples: Sequence[TokenizedExample], size: int, steps: int, seed: int
) -> list[list[TokenizedExample]]:
    """Each step's examples, in passes that are each in an order of their own."""
    passes = (sorted(examples, key=partial(_rank, seed, epoch)) for epoch in count())
    hands = (own[at : at + size] for own in passes for at in range(0, len(own), size))
    return list(islice(hands, steps))


def batch_of(examples: Sequence[TokenizedExample], losses: Callable[[], Iterator[Tensor]]) -> Batch:
    ids = [example.lesson.origin.id for example in examples]
    return Batch(losses, ids, distinct_tokens(sides_of(examples)))


def _rank(seed: int, epoch: int, example: TokenizedExample) -> str:
    return digest([seed, epoch, example.sides])
