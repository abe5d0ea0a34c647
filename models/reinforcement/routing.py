"""Reward a reply for how the experts shared it out: each token firmly, and all tokens evenly.

After RO-GRPO, "Balancing the Experts" (OpenReview rhD7ZuFAjU), for text alone.
"""

import math

import torch
from torch import Tensor

HISTORY = 1000  # samples

_ON_ENTROPY, _ON_IMBALANCE = 0.5, 2.0
_STEEPNESS, _MIDPOINT = 20.0, 0.5


def routing_statistics(shares: Tensor) -> Tensor:
    """[entropy, imbalance], each from 0 to 1, of one reply's [mixtures, tokens, experts]."""
    experts = shares.shape[-1]
    if experts == 1:
        return shares.new_zeros(2)
    entropy = torch.special.entr(shares).sum(-1).mean() / math.log(experts)
    imbalance = (shares.mean(1) - 1 / experts).square().mean() * experts**2 / (experts - 1)
    return torch.stack([entropy, imbalance])


def smooth_rewards(statistics: Tensor, progress: float, weight: float) -> Tensor:
    """From [..., 2]. Firmness counts early in training, and evenness late."""
    late = 1 / (1 + math.exp(-_STEEPNESS * (progress - _MIDPOINT)))
    return (
        -weight
        * statistics
        @ statistics.new_tensor([_ON_ENTROPY * (1 - late), _ON_IMBALANCE * late])
    )


def relative_rewards(statistics: Tensor, history: Tensor, weight: float) -> Tensor:
    """A bonus for being below the earlier means on both. An empty history gives none."""
    return weight * (statistics < history.nanmean(0)).all(-1)
