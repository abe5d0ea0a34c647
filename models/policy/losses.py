"""The policy's losses, as functions of summed log-probabilities.

`policy` and `reference` are [examples, sides], with a pair's chosen side first. Each loss is
[examples].
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def implicit_margins(policy: Tensor, reference: Tensor, beta: float) -> Tensor:
    rewards = beta * (policy - reference)
    return rewards[:, 0] - rewards[:, 1]


def dpo_loss(policy: Tensor, reference: Tensor, beta: float) -> Tensor:
    """The DPO loss (Rafailov et al. 2023)."""
    return -logsigmoid(implicit_margins(policy, reference, beta))


def ipo_loss(policy: Tensor, reference: Tensor, lengths: Tensor, beta: float) -> Tensor:
    """The IPO loss (Azar et al. 2023), on log-probabilities per token as in TRL."""
    return (implicit_margins(policy / lengths, reference / lengths, 1.0) - 1 / (2 * beta)) ** 2


def simpo_loss(policy: Tensor, lengths: Tensor, beta: float, gamma: float) -> Tensor:
    """The SimPO loss (Meng et al. 2024), which needs no reference."""
    rewards = beta * policy / lengths
    return -logsigmoid(rewards[:, 0] - rewards[:, 1] - gamma)


def kto_loss(
    policy: Tensor, reference: Tensor, good: Tensor, kl: Tensor, beta: float, bad_weight: float
) -> Tensor:
    """The KTO loss (Ethayarajh et al. 2024). Gains and losses are measured from `kl`."""
    gain = beta * (policy[:, 0] - reference[:, 0] - kl)
    return torch.where(good, torch.sigmoid(-gain), bad_weight * torch.sigmoid(gain))


def likelihood_loss(policy: Tensor, mean_length: float) -> Tensor:
    """The SFT loss. Its mean over a batch of this mean length is the cross-entropy per token."""
    return -policy[:, 0] / mean_length
