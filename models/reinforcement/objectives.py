"""PPO (Schulman et al. 2017) and GRPO (Shao et al. 2024), as functions of tensors."""

from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, pad

_LAMBDA = 0.95
_FORGETTING = 0.9  # the weight that earlier batches keep in the critic's fit


def group_advantages(rewards: Tensor) -> Tensor:
    """Standardize [groups, samples] rewards within groups. A NaN is ignored, and gets 0."""
    counts = rewards.isfinite().sum(1, keepdim=True)
    gaps = (rewards - rewards.nanmean(1, keepdim=True)).nan_to_num()
    spread = (gaps.square().sum(1, keepdim=True) / (counts - 1).clamp(min=1)).sqrt()
    return gaps / (spread + 1e-4)


def ties(rewards: Tensor) -> Tensor:
    """Return, for each group, whether all its rewards are equal."""
    return rewards.nan_to_num(-torch.inf).amax(1) <= rewards.nan_to_num(torch.inf).amin(1)


def generalized_advantages(rewards: Tensor, values: Tensor, decay: float = _LAMBDA) -> Tensor:
    """Return the generalized advantage estimate of each token of one reply, without discount."""
    td_errors = (rewards + pad(values[1:], (0, 1)) - values).tolist()
    backwards = accumulate(reversed(td_errors), lambda later, error: error + decay * later)
    return rewards.new_tensor(list(backwards)).flip(0)


def clipped_losses(
    live: Tensor, old: Tensor, advantages: Tensor, penalties: Tensor, clip: float
) -> Tensor:
    """Return each token's clipped loss plus its penalty, which is unclipped so it always acts."""
    ratios = (live - old).exp()
    gains = torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages)
    return ratios * penalties - gains


class Critic:
    """A linear value head on the policy's last states, by ridge regression on recent returns.

    A closed form needs no second model, no learning rate and no warming up.
    """

    def __init__(self, width: int, device: torch.device) -> None:
        device = torch.device("cpu") if device.type == "mps" else device  # MPS has no float64
        # X'X, with X'y as its last column.
        self.moments = torch.zeros(width + 1, width + 2, dtype=torch.float64, device=device)

    def values(self, states: Tensor) -> Tensor:
        ridge = torch.eye(len(self.moments)).to(self.moments)
        weights = torch.linalg.solve(self.moments[:, :-1] + ridge, self.moments[:, -1])
        return torch.mv(_features(states.to(weights.device)), weights).float().to(states.device)

    def fit(self, states: Tensor, returns: Tensor) -> None:
        features = _features(states.to(self.moments.device))
        new = features.T @ torch.cat([features, returns.to(features.device).double()[:, None]], 1)
        self.moments.mul_(_FORGETTING).add_(new)


def _features(states: Tensor) -> Tensor:
    """Scale each state to unit length, and append a constant."""
    width = states.shape[-1]
    return pad(layer_norm(states.double(), [width]) / width**0.5, (0, 1), value=1.0)
