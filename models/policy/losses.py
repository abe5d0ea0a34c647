"""Losses take log-probabilities and know nothing of models or loops.

Scores are [examples, sides], with a pair's chosen side first. Each loss is [examples].
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def implicit_margins(policy: Tensor, reference: Tensor, beta: float) -> Tensor:
    rewards = beta * (policy - reference)
    return rewards[:, 0] - rewards[:, 1]


def dpo_loss(policy: Tensor, reference: Tensor, beta: float) -> Tensor:
    """Rafailov et al. 2023."""
    return -logsigmoid(implicit_margins(policy, reference, beta))


def ipo_loss(policy: Tensor, reference: Tensor, lengths: Tensor, beta: float) -> Tensor:
    """Azar et al. 2023, on log-probabilities per token as in TRL."""
    return (implicit_margins(policy / lengths, reference / lengths, 1.0) - 1 / (2 * beta)) ** 2


def simpo_loss(policy: Tensor, lengths: Tensor, beta: float, gamma: float) -> Tensor:
    """Meng et al. 2024. It needs no reference."""
    rewards = beta * policy / lengths
    return -logsigmoid(rewards[:, 0] - rewards[:, 1] - gamma)


def kto_loss(
    policy: Tensor,
    reference: Tensor,
    good: Tensor,
    divergence: Tensor,
    beta: float,
    bad_weight: float,
) -> Tensor:
    """Ethayarajh et al. 2024. `divergence` is the point that gains and losses are felt from."""
    gain = beta * (policy[:, 0] - reference[:, 0] - divergence)
    return torch.where(good, torch.sigmoid(-gain), bad_weight * torch.sigmoid(gain))


def likelihood_loss(policy: Tensor, mean_length: float) -> Tensor:
    """Averaged over a batch of that mean length, this is the cross-entropy per token."""
    return -policy[:, 0] / mean_length
