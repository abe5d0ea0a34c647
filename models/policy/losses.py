"""Losses take log-probabilities and know nothing of models or loops."""

from torch import Tensor
from torch.nn.functional import logsigmoid


def implicit_margins(policy: Tensor, reference: Tensor, beta: float) -> Tensor:
    """[pairs], from two [pairs, 2] with the chosen reply first."""
    rewards = beta * (policy - reference)
    return rewards[:, 0] - rewards[:, 1]


def dpo_loss(policy: Tensor, reference: Tensor, beta: float) -> Tensor:
    """[pairs]. Rafailov et al. 2023, "Direct Preference Optimization", without departures."""
    return -logsigmoid(implicit_margins(policy, reference, beta))
