"""Sampled replies, with the per-token values that training attaches to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import PACK_ROWS
from headwater.models.policy.rendering import TokenizedSequence, shared_length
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
    run: list[Rollout] = []
    rows, budget = 0, PACK_ROWS[policy.device.type]
    for rollout in sorted(rollouts, key=lambda rollout: rollout.sequence):
        if run:
            tokens = rollout.sequence.tokens
            rows += len(tokens) - shared_length(run[-1].sequence.tokens, tokens)
            if rows > budget or not policy.scorer.is_fast([r.sequence for r in [*run, rollout]]):
                yield run
                run, rows = [], 0
        run.append(rollout)
    if run:
        yield run


def gather(rollouts: Sequence[Rollout], name: str) -> Tensor:
    """Concatenate one per-token field of the rollouts."""
    return torch.cat([getattr(rollout, name) for rollout in rollouts])


def scatter(rollouts: Sequence[Rollout], name: str, values: Tensor, dim: int = 0) -> None:
    """Split per-token values among the rollouts, and store them in one field."""
    lengths = [rollout.length for rollout in rollouts]
    for rollout, chunk in zip(rollouts, values.split(lengths, dim), strict=True):
        setattr(rollout, name, chunk)
