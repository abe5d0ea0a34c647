"""When does a reward model plus online training beat DPO? A world small enough to solve exactly.

    python benchmarks/online_vs_offline.py

Replies are H tokens from four. The reference is uniform and beta is 1. Offline, DPO fits a softmax
for every prefix. Online, a reward model is fitted and the policy is its exact soft optimum. The
true reward is linear in token counts, which the reward model's class holds by construction, so this
shows the mechanism and says nothing of real data. The last row takes that advantage away.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from torch import Tensor

from headwater.models.policy.losses import dpo_loss
from headwater.stats.intervals import mean

TOKENS, SEEDS = 4, 10


def replies(horizon: int) -> Tensor:
    return torch.tensor(list(product(range(TOKENS), repeat=horizon)))


def policy_log_probs(logits: Tensor, horizon: int) -> Tensor:
    """Return every reply's log-probability, from a row of logits per prefix, shortest first."""
    levels = (
        logits.view(-1, TOKENS).log_softmax(1).split([TOKENS**depth for depth in range(horizon)])
    )
    total = torch.zeros(1)
    for level in levels:
        total = (total[:, None] + level).flatten()
    return total


def fit(scores: Callable[[Tensor], Tensor], size: int, pairs: Tensor, penalty: float) -> Tensor:
    """Fit by the DPO loss, and return every reply's score. The routes differ only in `scores`."""
    weights = torch.zeros(size, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        pair_scores = scores(weights)[pairs]
        loss = (
            dpo_loss(pair_scores, torch.zeros_like(pair_scores), 1.0).sum()
            + penalty * weights.square().sum()
        )
        loss.backward()
        return loss

    optimizer.step(closure)
    return scores(weights).detach()


def trial(
    horizon: int, count: int, simple: bool, seed: int, penalty: float = 0.05
) -> tuple[float, float]:
    """Return the true reward of the online policy and of the offline one."""
    torch.manual_seed(seed)
    counts = torch.nn.functional.one_hot(replies(horizon)).sum(1).double()
    features = counts if simple else torch.eye(len(counts)).double()
    truth = features @ torch.randn(features.shape[1]).double()
    truth = (truth - truth.mean()) / truth.std()
    pairs = torch.randint(len(truth), (count, 2))
    first_wins = torch.rand(count) < torch.sigmoid(2 * (truth[pairs[:, 0]] - truth[pairs[:, 1]]))
    pairs = torch.where(first_wins[:, None], pairs, pairs.flip(1))
    online = fit(lambda weights: features @ weights, features.shape[1], pairs, penalty)
    size = TOKENS * sum(TOKENS**depth for depth in range(horizon))
    offline = fit(lambda logits: policy_log_probs(logits, horizon), size, pairs, penalty)
    return float(online.softmax(0) @ truth), float(offline.exp() @ truth)


if __name__ == "__main__":
    for horizon, count, simple in [
        (4, 100, True),
        (1, 100, True),
        (4, 5000, True),
        (4, 100, False),
    ]:
        online, offline = np.array([trial(horizon, count, simple, seed) for seed in range(SEEDS)]).T
        gap = mean(online - offline)
        print(
            f"H={horizon} {count:5,} pairs, {'linear' if simple else 'random'} reward:",
            f" online {online.mean():.2f}  offline {offline.mean():.2f}",
            f" gap {gap.value:+.2f} ({gap.low:+.2f} to {gap.high:+.2f})",
        )
