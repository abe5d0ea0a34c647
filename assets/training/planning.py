"""Work out what training the policy would use and cost, without training it."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from headwater.assets.training.recipes import new_trainer, plants_canaries, shard_recipe_context
from headwater.assets.training.results import TrainedShard
from headwater.assets.training.shard_cache import ShardCache
from headwater.assets.training.shards import Shards
from headwater.assets.training.splits import Split
from headwater.models.hub import ModelFiles
from headwater.models.memory import total_bytes
from headwater.models.policy.packing import (
    distinct_tokens,
    examples_of,
    prefix_groups,
    sequences_of,
)
from headwater.models.policy.recipes.context import RecipeContext
from headwater.models.policy.recipes.offline import OFFLINE, phases
from headwater.models.policy.rendering import Examples
from headwater.models.policy.speed import Speed, measure_speed
from headwater.models.policy.trainer import Trainer
from headwater.progress import duration
from headwater.records.comparisons import examples_in
from headwater.records.examples import Example
from headwater.stats.power import GAIN, comparisons_needed, detectable_gain
from headwater.steps.contract import Context

Json = dict[str, Any]

_STEP_SECONDS = 0.02  # for the optimizer and for logging
# Forward passes for each token of an epoch, besides the one that trains. KTO scores mismatched
# replies too, and a recipe that samples must write its tokens first.
_EXTRA_PASSES = {"sft": 0, "dpo": 1, "kto": 3}
_SAMPLING_PASSES = 3


def plan_policy(
    context: Context, base: ModelFiles, shards: Shards, cache: ShardCache | None
) -> Json:
    """Return the policy's examples, tokens, time and memory, and what its test could show."""
    settings, started = context.settings.policy, time.monotonic()
    trainer = new_trainer(context, base, lambda *_: None)
    examples, tokens, used, left_out = Counter[str](), Counter[str](), set[str](), dict[str, str]()
    steps = longest = reused = due = 0
    for shard in shards.all:
        is_first = plants_canaries(context) and not examples
        if stored := cache and cache.find(shard, is_first):
            examples.update(_examples_by_recipe(stored))
            used.update(stored.consumed.filter(via="trained")["id"])
            left_out |= stored.left_out
            reused += stored.tokens
            continue
        due += bool(shard.outline.height)
        data = shard_recipe_context(context, trainer, shard.split(), shard.number, is_first)
        for recipe, offered in _phases(data):
            selected, unusable = data.usable(offered)
            left_out |= unusable
            if selected:
                examples[recipe] += len(selected)
                tokens[recipe] += _tokens(trainer, recipe, selected)
                steps += len(trainer.steps(selected))
                used.update(example.raw.origin.id for example in selected)
                longest = max(longest, *(distinct_tokens(sequences_of([e])) for e in selected))
    reasons = Counter(
        "held_out" if split != "train" else left_out.get(row, "not_for_this_recipe")
        for row, split in shards.outline.select("id", "split").iter_rows()
        if row not in used
    )
    test = shards.split("test")
    plan: Json = {
        "model": settings.model,
        "recipes": dict(examples),
        "rows": shards.outline.height - reasons.total(),
        "left_out": dict(reasons.most_common()),
        "examples": examples.total(),
        "tokens": tokens.total() + reused,
        "tokens_trained_now": tokens.total(),
        "steps": steps,
        "shards": due,
        "test": describe_test(context, test),
    }
    if examples and not context.settings.compute.ray:  # a cluster's nodes may differ from this one
        preparing, speed = time.monotonic() - started, measure_speed(trainer, max(longest, 1))
        passes = sum(tokens[r] * _EXTRA_PASSES.get(r, _SAMPLING_PASSES) for r in tokens)
        seconds = tokens.total() * speed.training + passes * speed.scoring / settings.epochs
        seconds += 2 * preparing + steps * _STEP_SECONDS + (due + 1) * speed.loading
        plan |= {
            "seconds": seconds,
            "evaluation_seconds": _evaluation_seconds(context, trainer, test, speed),
        }
        plan |= {"device": str(trainer.device), "memory_bytes": speed.peak_bytes}
        plan["usable_bytes"] = total_bytes(trainer.device)
    return plan


def describe_test(context: Context, test: Split) -> Json:
    """Say how many comparisons are held out, and how many it takes to show a gain of 0.05."""
    clusters = [comparison.cluster for comparison in test.comparisons]
    clusters = clusters[: context.settings.evaluation.max_pairs]
    needed, gain = comparisons_needed(clusters), detectable_gain(clusters)
    return {"pairs": len(clusters), "pairs_needed": needed, "detectable_gain": gain}


def summary_of(plan: Json) -> list[str]:
    """Put a policy's plan into sentences."""
    recipes = ", then ".join(
        f"{name} on {count:,} examples" for name, count in plan["recipes"].items()
    )
    left_out = ", ".join(f"{count:,} {reason}" for reason, count in plan["left_out"].items())
    lines = [
        f"The policy learns from {plan['rows']:,} rows: {recipes or 'no recipe has any examples'}.",
        f"Left out: {left_out or 'none'}.",
        f"That is {plan['tokens']:,} tokens in {plan['steps']:,} steps.",
    ]
    if plan["tokens_trained_now"] < plan["tokens"]:
        lines[-1] = (
            "Of their {tokens:,} tokens, {tokens_trained_now:,} are in shards that are new or"
            " changed, and take {steps:,} steps."
        ).format_map(plan)
    if "seconds" in plan:
        lines[-1] += (
            f" On {plan['device']}, expect {duration(plan['seconds'])} and"
            f" {max(plan['memory_bytes'] / 2**30, 0.1):.1f} GiB, and then"
            f" {duration(plan['evaluation_seconds'])} to evaluate."
        )
    power = (
        "The {pairs:,} held-out comparisons can show a gain in accuracy of about"
        " {detectable_gain:.2f}. To show {0}, it takes {pairs_needed:,}."
    )
    return [*lines, power.format(GAIN, **plan["test"])]


def _examples_by_recipe(shard: TrainedShard) -> dict[str, int]:
    counts = (item for item in shard.metrics.items() if item[0].endswith(".examples"))
    return {name.removesuffix(".examples"): int(count) for name, count in counts}


def _phases(shard: RecipeContext) -> Iterator[tuple[str, Sequence[Example]]]:
    """Yield each phase's recipe and examples. One that samples starts from a prompt's example."""
    for recipe in shard.trainer.settings.recipe:
        everything: list[Example] = [*shard.replies, *shard.pairs]
        if recipe in OFFLINE:
            yield from phases(recipe, shard.pairs, shard.replies).items()
        elif recipe == "drift":
            yield recipe, [reply for reply in shard.replies if reply.good is False]
        elif recipe == "spin":
            yield recipe, [*(reply for reply in shard.replies if reply.good), *shard.pairs]
        else:
            yield recipe, list({repr(example.prompt): example for example in everything}.values())


def _tokens(trainer: Trainer, recipe: str, examples: Examples) -> int:
    """Count the tokens that a phase trains on or, if it samples, the most that it could."""
    settings = trainer.settings
    if recipe in OFFLINE:
        return sum(distinct_tokens(sequences_of(examples_of(s))) for s in trainer.steps(examples))
    replies = settings.samples if recipe in ("ppo", "grpo") else 2
    rounds = settings.rounds or (2 if recipe in ("iterative_dpo", "drift", "spin") else 1)
    prompts = sum(example.sequences[0].prompt_length for example in examples)
    return settings.epochs * rounds * (prompts + len(examples) * replies * settings.max_new_tokens)


def _evaluation_seconds(context: Context, trainer: Trainer, test: Split, speed: Speed) -> float:
    """Estimate the time for the candidate and its base to score the test, and to write."""
    settings, renderer = context.settings.evaluation, trainer.renderer(trainer.settings.max_length)
    scored = renderer.take(examples_in(test.comparisons), settings.max_pairs)[0]
    tokens = sum(distinct_tokens(sequences_of(group)) for group in prefix_groups(scored))
    prompt = fmean([example.sequences[0].prompt_length for example in scored] or [0])
    # Each model reads a prompt and writes an answer, and then scores half of the candidate's.
    tokens += int(1.5 * settings.prompts * (prompt + settings.max_new_tokens))
    return 2 * (tokens * speed.scoring + settings.max_new_tokens * speed.decoding + speed.loading)
