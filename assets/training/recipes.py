"""Set up the policy's trainer, and give its recipes their examples, reward and minimizer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.checkpoints import base_of, scorer_of
from headwater.assets.training.reply_minimizer import ReplyMinimizer
from headwater.assets.training.rewards import reward_of
from headwater.assets.training.shard_cache import ShardCache
from headwater.assets.training.shards import Shards
from headwater.assets.training.splits import Split
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.models.hub import ModelFiles
from headwater.steps.contract import Context
from headwater.storage.intermediates import Intermediates

if TYPE_CHECKING:
    from headwater.models.policy.recipes.context import RecipeContext
    from headwater.models.policy.trainer import Trainer
    from headwater.models.training import Report
    from headwater.records.examples import Example


def new_trainer(
    context: Context, base: ModelFiles, report: Report, intermediates: Intermediates | None = None
) -> Trainer:
    from headwater.models.loading import choose_device
    from headwater.models.policy.trainer import Trainer

    settings, cache = context.settings, context.workspace.cache
    device = choose_device(settings.device)
    trainer = Trainer(base, device, cache, settings.policy, settings.seed, report, intermediates)
    trainer.source_weights = settings.source_weights
    return trainer


def plants_canaries(context: Context) -> bool:
    return bool(context.settings.forgetting and context.settings.forgetting.canaries)


def require_expressible(
    context: Context, base: ModelFiles, shards: Shards, cache: ShardCache | None
) -> None:
    """Stop before training if the chat template would leave out a large share of the examples."""
    from headwater.models.policy.rendering import UnusableError

    settings, reasons, total = context.settings.policy, Counter[str](), 0
    renderer = new_trainer(context, base, lambda *_: None).renderer()
    for shard in shards.all:
        if stored := cache and cache.find(shard, is_first=False):
            reasons.update(why for why in stored.left_out.values() if why.startswith("template_"))
            total += stored.examples + len(stored.left_out)
            continue
        split = shard.split()
        replies = [] if set(settings.recipe) == {"dpo"} else split.replies
        examples: list[Example] = [*split.pairs, *replies]
        total += len(examples)
        for example in examples:
            try:
                renderer.dropped(example)
            except UnusableError as reason:
                reasons[str(reason)] += 1
    if reasons.total() > settings.max_unsupported * total:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        raise InputError(
            f"The chat template of {settings.model} cannot express {reasons.total():,} of"
            f" {total:,} examples ({counts}). Choose a policy.model that can, or train on"
            " the rest with policy.max_unsupported = 1."
        )


def recipe_context(context: Context, trainer: Trainer, split: Split) -> RecipeContext:
    from headwater.models.policy.recipes.context import RecipeContext

    reward = cache(lambda: scorer_of(context, context.current("reward_model")))
    return RecipeContext(
        trainer,
        split.pairs,
        split.replies,
        ReplyMinimizer(context),
        lambda replies: reward()(replies)[:, 0].tolist() if replies else [],
    )


def shard_recipe_context(
    context: Context, trainer: Trainer, split: Split, shard: int, is_first: bool
) -> RecipeContext:
    """Build one shard's recipe context. The first shard that learns anything gets the canaries."""
    from headwater.models.unlearning.canaries import canaries

    settings, result = context.settings, recipe_context(context, trainer, split)
    result.shard, result.shards = shard, settings.policy.shards
    trainer.is_shard = settings.policy.is_divided
    if settings.policy.reinforces:
        reward, detection = reward_of(context), detection_parameters(context)
        result.task_reward = replace(reward, identity=digest([reward.identity, detection]))
        result.leaks = ReplyMinimizer(context).leaks
    if settings.forgetting and is_first:
        result.pairs = [*result.pairs, *canaries(settings.forgetting.canaries, settings.seed)]
    return result


def replay(context: Context, watch: Callable[[Trainer, int], None]) -> None:
    """Train the current policy's first shard again, calling `watch` at the start and each step."""
    from headwater.models.policy.recipes.catalogue import RECIPES
    from headwater.models.policy.recipes.context import NothingToLearnError

    settings, policy = context.settings.policy, context.current("policy")
    first = next(shard for shard, tokens in enumerate(policy.details["shard_tokens"]) if tokens)
    shard = Shards(context, settings).all[first]
    base = base_of(context, policy)
    trainer: Trainer = new_trainer(context, base, lambda _, step: watch(trainer, step))
    watch(trainer, 0)
    shard_context = shard_recipe_context(context, trainer, shard.split(), shard.number, True)
    for recipe in settings.recipe:
        with suppress(NothingToLearnError):
            RECIPES[recipe](shard_context)
