"""Measure, for each person, the share of the policy's tokens that erasing them would retrain.

    python benchmarks/erasure_cost.py path/to/oasst1-en/validation_messages.jsonl.gz

The rows go through the real data stages. Nothing is trained: a shard is retrained if it held one of
the person's rows, and its tokens are counted as the trainer counts them, without a cap.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import torch

from headwater.assets.training.shards import Shards
from headwater.models.hub import locate
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import distinct_tokens, prefix_groups, sequences_of
from headwater.models.policy.rendering import TokenizedExample
from headwater.orchestration import Project
from headwater.storage.cache import Cache


def tokens(examples: list[TokenizedExample]) -> int:
    return sum(distinct_tokens(sequences_of(group)) for group in prefix_groups(examples))


def report(
    name: str, shards: list[list[TokenizedExample]], rows_of: dict[object, set[str]]
) -> None:
    shard_tokens, shares = list(map(tokens, shards)), []
    for erased in rows_of.values():
        remaining = [[e for e in shard if e.raw.origin.id not in erased] for shard in shards]
        changed = {
            i: tokens(shard) for i, shard in enumerate(remaining) if len(shard) < len(shards[i])
        }
        if changed:
            total = sum(changed.get(i, count) for i, count in enumerate(shard_tokens))
            shares.append(sum(changed.values()) / total)
    print(
        f"{name:<32} {len(shares):>4} people  median {np.median(shares):.1%}  worst"
        f" {max(shares):.1%}  at most 20%: {np.mean(np.array(shares) <= 0.2):.0%} of them"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--shards", type=int, default=8)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = Project.init(folder, name="cost")
        project.add(arguments.file.absolute(), name="feedback")
        project.run("relabelled", overrides={"minimize.detector": "rules"})
        context = project._context({"policy.shards": arguments.shards})
        rows, settings = context.rows("relabelled"), context.settings.policy
        splits = [shard.split() for shard in Shards(context, settings).all]
    files = locate(settings.model, "policy.model", Path.cwd(), download=True)
    renderer = CausalModel(files, torch.device("cpu"), Cache()).renderer(settings.max_length)
    shards = [renderer.take(split.pairs, None)[0] for split in splits]
    print(f"{sum(map(len, shards)):,} pairs. Tokens per shard: {list(map(tokens, shards))}")
    people = pl.col("people").list.eval(pl.element().struct.field("pseudonym"))
    by_author, by_owner = defaultdict(set), defaultdict(set)
    for row, owner, authors in rows.select("id", "owner", people).iter_rows():
        by_owner[owner].add(row)
        for author in authors:
            by_author[author].add(row)
    report("Every author of a message", shards, by_author)
    report("If a row had its owner alone", shards, by_owner)
