"""Give the policy's recipes their examples, reward and minimizer."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.checkpoints import (
    base_of,
    scorer_of,
)
from headwater.assets.training.rewards import reward_of
from headwater.assets.training.splits import ReplyMinimizer, Split
from headwater.hashing import digest
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from headwater.models.policy.recipes.context import RecipeContext
    from headwater.models.policy.trainer import Trainer


def shard_recipe_context(
    context: Context, trainer: Trainer, split: Split, shard: int, is_first: bool
) -> RecipeContext:
    """The first shard that learns at all is given the canaries."""
    from headwater.models.unlearning.canaries import canaries

    settings, course = context.settings, recipe_context(context, trainer, split)
    course.shard, course.shards = shard, settings.policy.shards
    if settings.policy.reinforces:
        reward, detecting = reward_of(context), detection_parameters(context)
        course.task_reward = replace(reward, identity=digest([reward.identity, detecting]))
        course.leaks = ReplyMinimizer(context).leaks
    if settings.forgetting and is_first:
        course.pairs = [*course.pairs, *canaries(settings.forgetting.canaries, settings.seed)]
    return course


def replay(context: Context, watch: Callable[[Trainer, int], None]) -> None:
    """Train the current policy's first shard again. `watch` sees it at the start and each step."""
    from headwater.models.loading import choose_device
    from headwater.models.policy.recipes.catalogue import RECIPES
    from headwater.models.policy.recipes.context import NothingToLearnError
    from headwater.models.policy.trainer import Trainer

    settings, policy = context.settings, context.current("policy")
    first = next(at for at, tokens in enumerate(policy.details["shard_tokens"]) if tokens)
    split = Split(context, context.rows("relabelled"), "train").shards(settings.policy.shards)[
        first
    ]
    trainer: Trainer = Trainer(
        base_of(context, policy),
        choose_device(settings.device),
        context.workspace.cache,
        settings.policy,
        settings.seed,
        lambda _, step: watch(trainer, step),
    )
    watch(trainer, 0)
    course = shard_recipe_context(context, trainer, split, first, True)
    for recipe in settings.policy.recipe:
        with suppress(NothingToLearnError):
            RECIPES[recipe](course)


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
