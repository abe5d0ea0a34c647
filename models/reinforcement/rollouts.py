"""Sampled replies, and what is learned about each before it is trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import PACK_ROWS
from headwater.models.policy.rendering import TokenizedSequence, shared_length


def _later() -> Tensor:
    return torch.empty(0)


@dataclass
class Rollout:
    side: TokenizedSequence
    reward: float  # the task's, or NaN
    masked: bool  # its tokens enter neither the loss nor the count that the loss is divided by
    # For each token of the reply. The first two are log-probabilities.
    old: Tensor = field(default_factory=_later)
    reference: Tensor = field(default_factory=_later)
    penalties: Tensor = field(default_factory=_later)
    states: Tensor = field(default_factory=_later)
    advantages: Tensor = field(default_factory=_later)
    transport: Tensor = field(default_factory=_later)  # [tokens, 3]
    routes: Tensor = field(default_factory=_later)  # [mixtures, tokens, experts]

    @property
    def length(self) -> int:
        return sum(self.side.scored)


def passes(policy: CausalModel, rollouts: Sequence[Rollout]) -> Iterator[list[Rollout]]:
    """As many as suit one forward pass. Those that begin alike come together."""
    taken: list[Rollout] = []
    rows, budget = 0, PACK_ROWS[policy.device.type]
    for rollout in sorted(rollouts, key=lambda own: own.side):
        if taken:
            rows += len(rollout.side.tokens) - shared_length(
                taken[-1].side.tokens, rollout.side.tokens
            )
            if rows > budget or not policy.scorer.is_fast([own.side for own in [*taken, rollout]]):
                yield taken
                taken, rows = [], 0
        taken.append(rollout)
    if taken:
        yield taken


def gathered(rollouts: Sequence[Rollout], name: str) -> Tensor:
    return torch.cat([getattr(own, name) for own in rollouts])


def deal_out(rollouts: Sequence[Rollout], name: str, values: Tensor, dim: int = 0) -> None:
    """The inverse of `gathered`."""
    for own, part in zip(
        rollouts, values.split([own.length for own in rollouts], dim), strict=True
    ):
        setattr(own, name, part)
