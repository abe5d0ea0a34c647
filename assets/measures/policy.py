"""Measure all that the policy writes, and collect the answers for the report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from headwater.assets.measures.accuracy import unseen
from headwater.assets.measures.judge import TESTED_PAIRS, agreement, open_judge, win_rate
from headwater.assets.measures.writing import measure_ability, measure_rewards, measure_writing
from headwater.assets.training.splits import Split
from headwater.ledger.entries import Build
from headwater.lineage.restrictions import is_approximate
from headwater.records.examples import Example
from headwater.steps.contract import Context
from headwater.steps.influence import influence, inherited


@dataclass(frozen=True)
class Answers:
    metrics: dict[str, float]
    samples: list[dict[str, Any]]  # each prompt, with every model's minimized reply
    consumed: pl.DataFrame


def measure_answers(
    context: Context, builds: Mapping[str, Build], train: Split, test: Split
) -> Answers:
    """Measure answers to held-out prompts and, if the gate needs more, to training prompts."""
    held_out: list[Example] = unseen(context, builds, [*test.pairs, *test.replies])
    writers = {name: build for name, build in builds.items() if name != "best"}
    writing = measure_writing(context, writers, [*held_out, *train.pairs, *train.replies])
    metrics = writing.metrics | measure_ability(context, builds["candidate"])
    # What a policy writes may stem from anything that it learned from.
    consumed = [inherited(context, build) for build in builds.values()]
    consumed.append(influence(context, writing.examples, "quoted"))
    splits = {"own": "own"} | {example.origin.id: "test" for example in held_out}
    samples = [
        {"id": example.origin.id, "split": splits.get(example.origin.id, "train")}
        | {"prompt": example.prompt}
        | {name: replies[index] for name, replies in writing.replies.items()}
        for index, example in enumerate(writing.examples)
    ]
    # An approximately unlearned policy may write out the text that was erased.
    if is_approximate(context.workspace, builds["candidate"]):
        samples = []
    if samples and (judge := open_judge(context)):
        fair = [index for index, sample in enumerate(samples) if sample["split"] != "train"]
        metrics |= agreement(judge, test.pairs[:TESTED_PAIRS]) | win_rate(judge, writing, fair)
        consumed.append(influence(context, test.pairs[:TESTED_PAIRS], "measured"))
    if context.settings.policy.reinforces:
        rewards, rewarded = measure_rewards(context, builds, held_out)
        metrics |= rewards
        consumed.append(influence(context, rewarded, "measured"))
    return Answers(metrics, samples, pl.concat(consumed))
