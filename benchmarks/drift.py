"""DRIFT beside SPIN and iterative DPO, in a world where every reply's true utility is known.

    python benchmarks/drift.py

There are 200 contexts with 20 replies each, and a log-linear policy. The first policy writes the
log: its worst 12% of replies draw a complaint, and its best 5% thanks. Iterative DPO ranks two
samples with a reward model fitted to that feedback. DRIFT's positives are sampled without the
complaint, since this policy cannot read. Each round's reference is the round before.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from headwater.models.policy.losses import dpo_loss
from headwater.models.training import Batch, train
from headwater.settings.training import TrainingSettings
from headwater.stats.intervals import mean

CONTEXTS, REPLIES, WIDTH, LOGGED, ROUNDS, SEEDS, BETA = 200, 20, 32, 1000, 5, 10, 1.0
SETTINGS = TrainingSettings(learning_rate=0.02, batch_size=16)


def trial(method: str, seed: int) -> list[list[float]]:
    """The exact utility and entropy and the mean gradient norm, before and after each round."""
    torch.manual_seed(seed)
    features = torch.randn(CONTEXTS, REPLIES, WIDTH)
    utility = features @ torch.randn(WIDTH) / WIDTH**0.5 + 0.5 * torch.randn(CONTEXTS, REPLIES)
    model = torch.nn.Linear(WIDTH, 1, bias=False)

    def log_probs() -> Tensor:
        return model(features)[..., 0].log_softmax(1)

    def sample(contexts: Tensor) -> Tensor:
        return log_probs()[contexts].exp().multinomial(1)[:, 0]

    def losses(reference: Tensor, contexts: Tensor, pairs: Tensor) -> Iterator[Tensor]:
        yield dpo_loss(
            log_probs()[contexts].gather(1, pairs), reference[contexts].gather(1, pairs), BETA
        )

    def state(norms: list[float]) -> list[float]:
        policy = log_probs().detach()
        return [float((policy.exp() * value).sum(1).mean()) for value in (utility, -policy)] + [
            np.mean(norms)
        ]

    prompts = torch.randint(CONTEXTS, (LOGGED,))
    replies = sample(prompts)
    order = utility[prompts, replies].argsort()
    bad, good = order[: int(0.12 * LOGGED)], order[-int(0.05 * LOGGED) :]
    reward = features @ (
        features[prompts[good], replies[good]].mean(0)
        - features[prompts[bad], replies[bad]].mean(0)
    )
    history = [state([0.0])]
    for _ in range(ROUNDS):
        # Every method gets as many pairs, and so as many steps, as there are complaints.
        rows = good[torch.arange(len(bad)) % len(good)] if method == "SPIN" else bad
        contexts = prompts[rows := rows[torch.randperm(len(rows))]]
        fresh, other = (
            sample(contexts),
            sample(contexts) if method == "Iterative DPO" else replies[rows],
        )
        pairs = torch.stack([other, fresh] if method == "SPIN" else [fresh, other], 1)
        if method == "Iterative DPO":
            pairs = pairs.gather(1, reward[contexts].gather(1, pairs).argsort(1, descending=True))
        reference, steps = log_probs().detach(), []
        batches = [
            Batch(partial(losses, reference, batch, batch_pairs), [""] * len(batch), len(batch))
            for batch, batch_pairs in zip(
                contexts.split(SETTINGS.batch_size), pairs.split(SETTINGS.batch_size), strict=True
            )
        ]
        train(model, batches, SETTINGS, lambda metrics, _, steps=steps: steps.append(metrics))
        history.append(state([step["gradient_norm"] for step in steps]))
    return history


if __name__ == "__main__":
    for method in ("DRIFT", "SPIN", "Iterative DPO"):
        runs = np.array([trial(method, seed) for seed in range(SEEDS)])  # [seeds, rounds, 3]
        gain = mean(runs[:, -1, 0] - runs[:, 0, 0])
        print(f"{method}: utility gained {gain.value:.2f} ({gain.low:.2f} to {gain.high:.2f})")
        for name, values in zip(("utility", "entropy", "gradient"), runs.mean(0).T, strict=True):
            print(f"  {name:<9}", *(f"{value:5.2f}" for value in values))
