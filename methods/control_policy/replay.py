"""Every step so far, in order, and the N-step targets of windows of them."""

from typing import Any

import torch
from torch import Tensor


class Replay:
    def __init__(self, capacity: int, observations: int, actions: int) -> None:
        self.before, self.after = (
            torch.zeros(capacity, observations),
            torch.zeros(capacity, observations),
        )
        self.actions, self.rewards = torch.zeros(capacity, actions), torch.zeros(capacity)
        self.terminal = torch.zeros(capacity, dtype=torch.bool)  # nothing can follow it
        self.last = torch.zeros_like(self.terminal)  # of its episode, if only for lack of time
        self.size = torch.zeros((), dtype=torch.long)

    def add(
        self, before: Any, action: Any, reward: float, after: Any, terminal: bool, last: bool
    ) -> None:
        at = int(self.size)
        self.before[at], self.actions[at], self.after[at] = map(
            torch.as_tensor, (before, action, after)
        )
        self.rewards[at], self.terminal[at], self.last[at] = reward, terminal, last or terminal
        self.size += 1

    def windows(self, count: int, longest: int, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """[count, longest]: steps, and which of them count. No window crosses an episode's end."""
        size, offsets = int(self.size), torch.arange(longest)
        steps = torch.randint(size, (count, 1), generator=random) + offsets
        drawn = offsets < torch.randint(1, longest + 1, (count, 1), generator=random)
        within = steps.clamp(max=size - 1)
        ends = self.last[within].long()
        return within, drawn & (steps < size) & (ends.cumsum(1) - ends == 0)


def n_step_targets(rewards: Tensor, terminal: Tensor, values: Tensor, discount: float) -> Tensor:
    """[windows, n] in and out. `values` are of the state after each step."""
    discounts = discount ** torch.arange(rewards.shape[1] + 1, device=rewards.device)
    return (rewards * discounts[:-1]).cumsum(1) + discounts[1:] * values * ~terminal
