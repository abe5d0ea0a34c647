"""A penalty under which moving probability to a synonym costs little, and to nonsense much.

After Wasserstein Policy Regularization (arXiv 2602.01685). It departs in working on logarithms, in
taking its scale from the embeddings, and in being debiased. README.md says why.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from headwater.errors import InputError
from headwater.settings.training import Wasserstein

_PROBES = 256  # tokens whose neighbours set the scale
_BLUR = 0.4  # the default epsilon, as a share of the distance to a nearest neighbour
_CELLS = 2**19  # of the cost matrices that are solved at once on a CPU, to stay in its cache
_SELF_ITERATIONS = 6  # the symmetric problem's error halves, at the least, with each


def sinkhorn(
    log_p: Tensor, log_q: Tensor, log_kernel: Tensor, iterations: int, log_v: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return log u and log v, [..., tokens], of the transport plan u K v, for a symmetric K."""
    log_v = torch.zeros_like(log_q) if log_v is None else log_v
    for _ in range(iterations):
        log_u = log_p - _log_matvec(log_kernel, log_v)
        log_v = log_q - _log_matvec(log_kernel, log_u)
    return log_u, log_v


def self_potential(log_p: Tensor, log_kernel: Tensor, iterations: int) -> Tensor:
    """Return log u of the plan u K u, which transports p to itself."""
    log_u = (log_p - _log_matvec(log_kernel, log_p) / 2).clone()
    for _ in range(iterations):
        log_u = (log_u + log_p - _log_matvec(log_kernel, log_u)) / 2
    return log_u


def _log_matvec(log_kernel: Tensor, log_scales: Tensor) -> Tensor:
    """Return log(K @ scales), from the logarithms of both."""
    terms = log_kernel + log_scales[..., None, :]
    peak = terms.amax(-1, keepdim=True)
    # Below the floor nothing adds to the sum, and the exponential turns slow.
    return terms.sub_(peak).clamp_(min=-80).exp_().sum(-1).log_() + peak[..., 0]


@dataclass(frozen=True)
class Transport:
    """Results for each position in a text. A cost of 1 is the distance of unrelated tokens."""

    penalties: Tensor  # of the sampled token
    distances: Tensor  # the Sinkhorn divergence, which is the penalty's mean under the policy
    errors: Tensor  # the mass by which the plan misses the policy
    moved: Tensor  # the mass off the plan's diagonal


class WassersteinPenalty:
    """Computes the penalty, with distances taken from the model's token embeddings."""

    def __init__(self, embeddings: Tensor, settings: Wasserstein) -> None:
        self._settings, points = settings, embeddings.detach().float()
        self._points = normalize(points, dim=1) if settings.cost == "cosine" else points.clone()
        probes = torch.linspace(0, len(points) - 1, min(_PROBES, len(points))).long()
        costs = self._costs(self._points[probes], self._points)
        costs[range(len(probes)), probes] = torch.nan
        self.unit = costs[:, probes].nanmedian().item()
        if not self.unit > 1e-6:
            raise InputError("The model's token embeddings are all alike. Use another regularizer.")
        # Rows that pad the vocabulary are often copies of each other, and are no neighbours.
        apart = costs.where(costs > 1e-3 * self.unit, torch.inf)
        self.neighbour = apart.amin(1).median().item()
        self.epsilon = settings.epsilon or _BLUR * self.neighbour

    def kernel(self) -> dict[str, float]:
        """Return the kernel's typical value for a nearest neighbour and for an unrelated token.

        It is degenerate if no token is near another, as under KL, or if all are equally near.
        """
        near, far = (math.exp(-cost / self.epsilon) for cost in (self.neighbour, self.unit))
        degenerate = float(near < max(1e-3, 2 * far))
        return {"epsilon": self.epsilon, "near": near, "far": far, "degenerate": degenerate}

    def __call__(self, policy: Tensor, reference: Tensor, tokens: Tensor) -> Transport:
        """Solve for [positions, vocabulary] log-probabilities and the token sampled at each."""
        size = min(self._settings.support, policy.shape[1])
        chunk = max(1, _CELLS // size**2) if policy.is_cpu else 2**26 // size**2
        chunks = zip(policy.split(chunk), reference.split(chunk), tokens.split(chunk), strict=True)
        solved = [self._solve(size, *inputs) for inputs in chunks]
        return Transport(*map(torch.cat, zip(*solved, strict=True)))

    def _solve(
        self, size: int, policy: Tensor, reference: Tensor, tokens: Tensor
    ) -> tuple[Tensor, ...]:
        likely = torch.maximum(policy, reference).scatter_(1, tokens[:, None], torch.inf)
        support = likely.topk(size).indices  # the sampled token comes first
        log_p, log_q = (_with_tail(model.gather(1, support)) for model in (policy, reference))
        points = self._points[support.clamp(max=len(self._points) - 1)]
        costs = pad(self._costs(points, points), (0, 1, 0, 1), value=self.unit)
        costs.diagonal(0, 1, 2).zero_()
        log_kernel = -costs / self.epsilon
        self_p = self_potential(log_p, log_kernel, _SELF_ITERATIONS)
        self_q = self_potential(log_q, log_kernel, _SELF_ITERATIONS)
        log_u, log_v = sinkhorn(log_p, log_q, log_kernel, self._settings.iterations, self_q)
        p, q, scale = log_p.exp(), log_q.exp(), self.epsilon / self.unit
        slopes = scale * (log_u - self_p)
        level = scale * (q * (log_v - self_q)).sum(1)
        return (
            slopes[:, 0] + level,
            (p * slopes).sum(1) + level,
            ((log_u + _log_matvec(log_kernel, log_v)).exp() - p).abs().sum(1) / 2,
            1 - (log_u + log_v).exp().sum(1),
        )

    def _costs(self, some: Tensor, others: Tensor) -> Tensor:
        if self._settings.cost == "euclidean":
            return torch.cdist(some, others)
        return (1 - some @ others.mT).clamp_(min=0)


def _with_tail(log_probs: Tensor) -> Tensor:
    """Append one bin for the probability outside the support, and renormalize."""
    tail = (1 - log_probs.exp().sum(1, keepdim=True)).clamp(min=1e-6).log()
    return torch.cat([log_probs.clamp(min=-1e4), tail], 1).log_softmax(1)
