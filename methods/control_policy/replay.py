"""The replay buffer, and the N-step targets of windows drawn from it."""

from typing import Any

import torch
from torch import Tensor


class Replay:
    """Every transition so far, in order. Each attribute is a tensor, to be checkpointed."""

    def __init__(self, capacity: int, observations: int, actions: int) -> None:
        self.before = torch.zeros(capacity, observations)
        self.after = torch.zeros(capacity, observations)
        self.actions, self.rewards = torch.zeros(capacity, actions), torch.zeros(capacity)
        self.terminal = torch.zeros(capacity, dtype=torch.bool)  # nothing can follow the step
        self.last = torch.zeros_like(self.terminal)  # it ends its episode, if only by a time limit
        self.size = torch.zeros((), dtype=torch.long)

    def add(
        self, before: Any, action: Any, reward: float, after: Any, terminal: bool, last: bool
    ) -> None:
        i = int(self.size)
        self.before[i], self.after[i] = torch.as_tensor(before), torch.as_tensor(after)
        self.actions[i], self.rewards[i] = torch.as_tensor(action), reward
        self.terminal[i], self.last[i] = terminal, last or terminal
        self.size += 1

    def windows(self, count: int, longest: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        """Draw runs of steps within an episode. Return indices and a mask, [count, longest]."""
        size, offsets = int(self.size), torch.arange(longest)
        steps = torch.randint(size, (count, 1), generator=rng) + offsets
        in_window = offsets < torch.randint(1, longest + 1, (count, 1), generator=rng)
        clamped = steps.clamp(max=size - 1)
        ends = self.last[clamped].long()
        return clamped, in_window & (steps < size) & (ends.cumsum(1) - ends == 0)


def n_step_targets(rewards: Tensor, terminal: Tensor, values: Tensor, discount: float) -> Tensor:
    """Return each prefix's return, [windows, n]. `values` are of the state after each step."""
    discounts = discount ** torch.arange(rewards.shape[1] + 1, device=rewards.device)
    return (rewards * discounts[:-1]).cumsum(1) + discounts[1:] * values * ~terminal
