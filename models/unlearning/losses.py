"""The losses on what is to be forgotten. Each is [examples], from summed log-probabilities."""

from torch import Tensor
from torch.nn.functional import softplus


def npo_loss(scores: Tensor, reference: Tensor, beta: float) -> Tensor:
    """The NPO loss (Zhang et al. 2024), which fades once an answer is less likely than it was."""
    return 2 / beta * softplus(beta * (scores - reference))


def simnpo_loss(scores: Tensor, lengths: Tensor, beta: float) -> Tensor:
    """The SimNPO loss (Fan et al. 2024) with no margin. It needs no reference."""
    return 2 / beta * softplus(beta * scores / lengths)


def ascent_loss(scores: Tensor, mean_length: float) -> Tensor:
    """The loss of gradient ascent: minus the cross-entropy per token, which has no lower bound."""
    return scores / mean_length


def steering_loss(states: Tensor, target: Tensor, usual_norm: float) -> Tensor:
    """The RMU loss (Li et al. 2024) on one example's [tokens, width], relative to `usual_norm`."""
    return ((states.float() - target.float()) ** 2).sum(-1).mean()[None] / usual_norm**2
