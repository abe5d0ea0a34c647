"""Compare a policy merged from shards with one trained whole, on the demo's generated pairs.

    python benchmarks/shard_quality.py --seeds 3

Each seed draws its own shards and its own 48 training pairs. The margin is the held-out implicit
reward of the chosen reply less the rejected one's, in nats.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from headwater.assets.inputs.checkpoints import policy_of
from headwater.assets.training.splits import Split
from headwater.orchestration import Project
from headwater.stats.intervals import accuracy, mean

CONFIGURATIONS = [(1, "sum"), (4, "sum"), (4, "mean"), (8, "sum"), (8, "mean")]
HELD_OUT = 32


def margins(project: Project, seed: int, shards: int, merge: str) -> np.ndarray:
    overrides = {
        "seed": seed,
        "minimize.detector": "rules",
        "policy": {"max_pairs": 48, "shards": shards, "merge": merge},
    }
    project.run("policy", overrides=overrides)
    context = project._context(overrides)
    pairs = Split(context, context.rows("relabelled"), "test").pairs
    policy = policy_of(context, context.current("policy"))
    tokenized = policy.renderer().take(pairs, HELD_OUT)[0]
    rewards = policy.log_probs(tokenized, "Scoring") - policy.base().log_probs(tokenized, "Scoring")
    return (rewards[:, 0] - rewards[:, 1]).double().numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        project = Project.demo(Path(folder))
        for seed in range(parser.parse_args().seeds):
            for configuration in CONFIGURATIONS:
                results[configuration].append(margins(project, seed, *configuration))
    for (shards, merge), per_seed in results.items():
        values = np.concatenate(per_seed)
        right, margin = accuracy(values, np.arange(len(values))), mean(values)
        print(
            f"{shards} shards, {merge:<4}  accuracy {right.value:.2f} ({right.low:.2f} to"
            f" {right.high:.2f})  margin {margin.value:.2f} ({margin.low:.2f} to {margin.high:.2f})"
        )
