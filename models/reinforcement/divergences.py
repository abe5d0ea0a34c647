"""The f-divergences, as penalties on a sampled token.

With x = policy / reference, the penalty is f'(x). Weighting a token's score by it gives the
gradient of the divergence, just as Sinkhorn's dual variable does for the Wasserstein distance.
"""

import math
from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import logsigmoid

_LIMIT = 10.0  # on |log x|, so that one extreme token cannot overflow a step

_SLOPES: dict[str, Callable[[Tensor], Tensor]] = {
    "kl": lambda log_x: log_x,
    "forward_kl": lambda log_x: -(-log_x).expm1(),
    "js": lambda log_x: (math.log(2) + logsigmoid(log_x)) / 2,
    "chi2": lambda log_x: 2 * log_x.expm1(),
    "tv": lambda log_x: log_x.sign() * (log_x.abs() > 1e-4) / 2,  # rounding error gets no sign
    "alpha": lambda log_x: -2 * (-log_x / 2).expm1(),  # at alpha = 1/2
}


def penalties(divergence: str, policy: Tensor, reference: Tensor) -> Tensor:
    """Return each sampled token's penalty, from its log-probability under the two models."""
    return _SLOPES[divergence]((policy - reference).clamp(-_LIMIT, _LIMIT))


def kl_estimates(policy: Tensor, reference: Tensor) -> Tensor:
    """Return Schulman's k3 estimate of the KL divergence, which is unbiased and never negative."""
    log_x = (policy - reference).clamp(-_LIMIT, _LIMIT)
    return (-log_x).expm1() + log_x
