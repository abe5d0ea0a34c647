"""Reward a reply for its routing: low entropy on each token, and an even load across experts.

After RO-GRPO, "Balancing the Experts" (OpenReview rhD7ZuFAjU), for text alone.
"""

import math

import torch
from torch import Tensor

HISTORY = 1000  # samples

_ENTROPY_WEIGHT, _IMBALANCE_WEIGHT = 0.5, 2.0
_STEEPNESS, _MIDPOINT = 20.0, 0.5


def routing_statistics(routes: Tensor) -> Tensor:
    """Return [entropy, imbalance], each from 0 to 1, of a reply's [mixtures, tokens, experts]."""
    experts = routes.shape[-1]
    if experts == 1:
        return routes.new_zeros(2)
    entropy = torch.special.entr(routes).sum(-1).mean() / math.log(experts)
    imbalance = (routes.mean(1) - 1 / experts).square().mean() * experts**2 / (experts - 1)
    return torch.stack([entropy, imbalance])


def smooth_rewards(statistics: Tensor, progress: float, weight: float) -> Tensor:
    """Penalize [..., 2] statistics: entropy early in training, and imbalance late."""
    late = 1 / (1 + math.exp(-_STEEPNESS * (progress - _MIDPOINT)))
    mix = statistics.new_tensor([_ENTROPY_WEIGHT * (1 - late), _IMBALANCE_WEIGHT * late])
    return -weight * statistics @ mix


def relative_rewards(statistics: Tensor, history: Tensor, weight: float) -> Tensor:
    """Give `weight` where both statistics are below their earlier means, if there are any."""
    return weight * (statistics < history.nanmean(0)).all(-1)


def balance_losses(routes: Tensor, lengths: list[int], weight: float) -> Tensor:
    """Charge each token its reply's imbalance. Unlike a reward, this reaches the router."""
    imbalances = torch.stack([routing_statistics(reply)[1] for reply in routes.split(lengths, 1)])
    by_token = imbalances.repeat_interleave(torch.tensor(lengths, device=routes.device))
    return _IMBALANCE_WEIGHT * weight * by_token
