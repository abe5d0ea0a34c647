"""At equal reward, which regularizer lets less probability go to words that exploit the reward?

    python benchmarks/wasserstein_bandit.py

The policy says one of 200 words of MiniLM's vocabulary. The reference mostly says one of five. The
reward is 1 for each one's four nearest words, and for twenty unrelated ones that the reference
finds just as unlikely. The policy follows the exact expected gradient with the product's penalties.
Beta is swept, and results are interpolated to a reward of 0.5, since equal betas do not compare.
"""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from trials import grid, show

from headwater.models.hub import locate
from headwater.models.loading import load_model, load_tokenizer
from headwater.models.reinforcement.divergences import penalties
from headwater.models.reinforcement.wasserstein import WassersteinPenalty
from headwater.settings.training import Wasserstein

ANCHORS = "happy big fast cold angry small smart dark rich strong tired beautiful".split()  # noqa: SIM905
ARMS = [
    "kl",
    "forward_kl",
    "js",
    "chi2",
    "wasserstein",
    "wasserstein, shuffled",
    "wasserstein, published scale",
]


@cache
def vocabulary():
    files = locate("sentence-transformers/all-MiniLM-L6-v2", "encoder", Path.cwd(), download=True)
    known = load_tokenizer(files).get_vocab()
    words = sorted(
        w
        for w, index in known.items()
        if w.isascii() and w.isalpha() and len(w) > 2 and index < 9000
    )
    model = load_model(files, "AutoModel", torch.device("cpu"), torch.float32)
    return words, model.get_input_embeddings().weight.detach()[[known[w] for w in words]]


def world(seed):
    """Return the embeddings of 5 anchors, 20 synonyms, 20 exploits and 155 other words."""
    (words, vectors), random = vocabulary(), np.random.default_rng(seed)
    anchors = [words.index(word) for word in random.choice(ANCHORS, 5, replace=False)]
    unit = torch.nn.functional.normalize(vectors)
    near = (unit[anchors] @ unit.T).topk(5).indices[:, 1:].flatten().tolist()
    rest = [
        index for index in random.permutation(len(words)).tolist() if index not in anchors + near
    ]
    return vectors[anchors + near + rest[:175]]


def trial(arm, seed):
    torch.manual_seed(seed)
    points, published = world(seed), Wasserstein(cost="euclidean", epsilon=0.01)
    wasserstein = WassersteinPenalty(
        points[torch.randperm(200)] if "shuffled" in arm else points,
        published if "published" in arm else Wasserstein(),
    )
    log_q = torch.tensor([0.9 / 5] * 5 + [0.1 / 195] * 195).log()
    reward, results = torch.tensor([0.0] * 5 + [1.0] * 40 + [0.0] * 155), []
    # Each beta goes on from the last one's optimum, until the reward is passed.
    logits, beta = log_q.clone().requires_grad_(), 8.0
    while not results or results[-1][0] < 0.5:
        optimizer, beta = torch.optim.Adam([logits], 0.05), beta / 1.4
        for _ in range(30):
            log_p = logits.log_softmax(0)
            old = log_p.detach()
            if arm.startswith("wasserstein"):
                penalty = wasserstein(
                    old.expand(200, -1), log_q.expand(200, -1), torch.arange(200)
                ).penalties
            else:
                penalty = penalties(arm, old, log_q)
            optimizer.zero_grad()
            (log_p.exp() @ (beta * penalty - reward)).backward()
            optimizer.step()
        p = logits.detach().softmax(0)
        results.append([float(p @ reward), float(p[25:45].sum()), float(p[5:25].sum())])
    earned, exploits, synonyms = np.array(results[-2:]).T
    return {
        "exploits": np.interp(0.5, earned, exploits),
        "synonyms": np.interp(0.5, earned, synonyms),
    }


if __name__ == "__main__":
    show(grid(trial, ARMS, range(5)), ["exploits", "synonyms"])
