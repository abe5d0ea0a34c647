"""Sampled replies, with the per-token values that training attaches to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import runs_within
from headwater.models.policy.rendering import TokenizedSequence
from headwater.models.policy.scoring import EMPTY


@dataclass
class Rollout:
    sequence: TokenizedSequence
    reward: float  # the task's, or NaN
    masked: bool  # its tokens enter neither the loss nor the count that the loss is divided by
    # One value for each token of the reply, filled in before the first update:
    old: Tensor = EMPTY  # log-probabilities under the policy that sampled it
    reference: Tensor = EMPTY  # log-probabilities under the reference
    penalties: Tensor = EMPTY
    states: Tensor = EMPTY
    advantages: Tensor = EMPTY
    transport: Tensor = EMPTY  # [tokens, 3]
    routes: Tensor = EMPTY  # [mixtures, tokens, experts]

    @property
    def length(self) -> int:
        return self.sequence.reply_length


def passes(policy: CausalModel, rollouts: Sequence[Rollout]) -> Iterator[list[Rollout]]:
    """Split rollouts into forward passes, keeping those with a common prefix together."""
    ordered = sorted(rollouts, key=lambda rollout: rollout.sequence)
    with policy.precision():
        rows = policy.scorer.budget.rows + ordered[0].sequence.prompt_length
    for run in runs_within(ordered, lambda rollout: [rollout.sequence], rows):
        is_fast = policy.scorer.is_fast([rollout.sequence for rollout in run])
        yield from [run] if is_fast else ([rollout] for rollout in run)


def gather(rollouts: Sequence[Rollout], name: str) -> Tensor:
    """Concatenate one per-token field of the rollouts."""
    return torch.cat([getattr(rollout, name) for rollout in rollouts])


def scatter(rollouts: Sequence[Rollout], name: str, values: Tensor, dim: int = 0) -> None:
    """Split per-token values among the rollouts, and store them in one field."""
    lengths = [rollout.length for rollout in rollouts]
    for rollout, chunk in zip(rollouts, values.split(lengths, dim), strict=True):
        setattr(rollout, name, chunk)
