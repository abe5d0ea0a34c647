"""PPO (Schulman et al. 2017) and GRPO (Shao et al. 2024), as functions of tensors."""

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, pad

_LAMBDA = 0.95
_FORGETTING = 0.9  # the weight that earlier batches keep in the critic's fit


def group_advantages(rewards: Tensor) -> Tensor:
    """[groups, samples]. A NaN has no part in its group's statistics, and no advantage."""
    counts = rewards.isfinite().sum(1, keepdim=True)
    gaps = (rewards - rewards.nanmean(1, keepdim=True)).nan_to_num()
    spread = (gaps.square().sum(1, keepdim=True) / (counts - 1).clamp(min=1)).sqrt()
    return gaps / (spread + 1e-4)


def ties(rewards: Tensor) -> Tensor:
    """[groups]: where no reward is above another."""
    return rewards.nan_to_num(-torch.inf).amax(1) <= rewards.nan_to_num(torch.inf).amin(1)


def generalized_advantages(rewards: Tensor, values: Tensor, decay: float = _LAMBDA) -> Tensor:
    """[tokens] of one reply, without discount."""
    surprises, running = (rewards + pad(values[1:], (0, 1)) - values).tolist(), 0.0
    for at in reversed(range(len(surprises))):
        running = surprises[at] = surprises[at] + decay * running
    return rewards.new_tensor(surprises)


def clipped_losses(
    live: Tensor, old: Tensor, advantages: Tensor, penalties: Tensor, clip: float
) -> Tensor:
    """[tokens]. The penalties are not clipped, so the pull of the reference never stops."""
    ratios = (live - old).exp()
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
    return ratios * penalties - gains


class Critic:
    """A linear value head on the policy's last states, by ridge regression on recent returns.

    A closed form needs no second model, no learning rate and no warming up.
    """

    def __init__(self, width: int, device: torch.device) -> None:
        # X'X, with X'y as its last column.
        self.moments = torch.zeros(width + 1, width + 2, dtype=torch.float64, device=device)

    def values(self, states: Tensor) -> Tensor:
        ridge = torch.eye(len(self.moments)).to(self.moments)
        weights = torch.linalg.solve(self.moments[:, :-1] + ridge, self.moments[:, -1])
        return torch.mv(_features(states), weights).float()

    def fit(self, states: Tensor, returns: Tensor) -> None:
        features = _features(states)
        new = features.T @ torch.cat([features, returns.double()[:, None]], 1)
        self.moments.mul_(_FORGETTING).add_(new)


def _features(states: Tensor) -> Tensor:
    """Of unit length, and a constant."""
    width = states.shape[-1]
    return pad(layer_norm(states.double(), [width]) / width**0.5, (0, 1), value=1.0)
