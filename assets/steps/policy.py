from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.steps.learning import Learner, Shard, origin_of, weights_of
from headwater.assets.steps.reward_model import scorer_of
from headwater.assets.training.rewarding import reward_identity, reward_of
from headwater.assets.training.shard_orders import Desk
from headwater.assets.training.sharding import train_shards
from headwater.assets.training.teaching import (
    ReplyMinimizer,
    Split,
    base_of,
    exported_as,
    influence,
    policy_of,
)
from headwater.checks.reinforcement import check_reinforcement, reinforcement_checks
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build, Verdict
from headwater.models.hub import ModelFiles
from headwater.restrictions import Restrictions
from headwater.settings.schema import Settings
from headwater.steps.contract import Attempt, Context, Files

if TYPE_CHECKING:
    from headwater.assets.steps.learning import Margins
    from headwater.lessons import Lesson
    from headwater.models.policy.recipes.course import Course
    from headwater.models.policy.trainer import Trainer
    from headwater.models.weights import Tensors

AUDIT_ONLY = "AUDIT_ONLY.txt"  # marks a checkpoint of `self_report`


class Policy(Learner):
    """A Hugging Face chat model, tuned by the recipes in `policy.recipe`."""

    name = "policy"
    kinds = frozenset({"huggingface", "pytorch"})
    base_setting = "model"

    def __init__(self, settings: Settings) -> None:
        self.inputs = ("relabelled", *["reward_model"] * settings.policy.needs_reward_model)
        self.checks += reinforcement_checks(settings.policy)

    def prepare(self, context: Context) -> None:
        refuse_audit_checkpoint(context, context.settings.policy.model, "policy.model")
        if context.settings.policy.verifies:
            reward_of(context)  # a broken function or pattern stops the run before it starts
        super().prepare(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        writes, forgetting = context.settings.policy.writes_text, context.settings.forgetting
        return super().parameters(context) | {
            "minimize": detection_parameters(context) if writes else None,
            "canaries": (forgetting and forgetting.canaries) or None,
            "reward_pattern": None,
            "reward_sha256": reward_identity(context),
        }

    def check(self, context: Context, build: Build) -> list[Verdict]:
        return [*super().check(context, build), *check_reinforcement(self.checks, build.metrics)]

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.models.merging import save_merged

        settings, rows = context.settings.policy, context.rows("relabelled")
        parent, forgetting = parent_of(context, self.base(context)), context.settings.forgetting
        shards = train_shards(
            context,
            attempt,
            self._train,
            Split(context, rows, "train").shards(settings.shards),
            self.keeps_phases(context),
            context.settings.compute.replicas,
            first_differs=bool(forgetting and forgetting.canaries),
        )
        for place, reason in shards[0].idle.items():
            if all(place in shard.idle for shard in shards):
                raise InputError(reason)
        tensors = save_merged(weights_of(shards), settings.merge, attempt.folder)
        return self.checkpoint(context, tensors, rows, shards, parent)

    def reload(self, context: Context, build: Build) -> Tensors:
        return reload_policy(context, build)

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.models.packaging import package_policy

        package_policy(context.folder(build), origin_of(context, build), target)

    def margins(
        self, context: Context, contenders: Mapping[str, Build], lessons: Sequence[Lesson]
    ) -> Margins:
        from headwater.models.policy.judging import judge_policies

        policies = {name: policy_of(context, build) for name, build in contenders.items()}
        max_length = contenders["candidate"].recipe.parameters["max_length"]
        return judge_policies(policies, lessons, max_length, context.settings.evaluation.max_pairs)

    def _train(
        self, context: Context, desk: Desk, split: Split, number: int, is_first: bool
    ) -> Shard:
        import polars as pl

        from headwater.models.loading import choose_device
        from headwater.models.policy.recipes.catalogue import RECIPES
        from headwater.models.policy.recipes.course import NothingToLearnError
        from headwater.models.policy.trainer import Trainer
        from headwater.models.tuning import save, tensors_of

        settings = context.settings
        trainer = Trainer(
            self.base(context),
            choose_device(settings.device),
            context.workspace.cache,
            settings.policy,
            settings.seed,
            desk.report,
            desk.parts,
        )
        course, idle = course_of_shard(context, trainer, split, number, is_first), {}
        for place, recipe in enumerate(settings.policy.recipe):
            try:
                RECIPES[recipe](course)
            except NothingToLearnError as error:
                idle[place] = str(error)
                if course.shards == 1:
                    raise InputError(str(error)) from None
        if trainer.losses:
            save(trainer.tuned, trainer.tokenizer, trainer.files, desk.folder)
        trained = [example.lesson for example in trainer.consumed]
        if planted := {
            own.origin.id for own in trained if own.origin.planted and not own.origin.generated
        }:
            course.metrics["canaries"] = len(planted)
        return Shard(
            tensors_of(trainer.tuned) if trainer.losses else None,
            pl.concat([influence(context, trained), influence(context, course.asked, "prompted")]),
            examples=len(trained),
            tokens=trainer.tokens,
            losses=trainer.losses,
            metrics=course.metrics,
            left_out=course.left_out,
            truncated=[e.lesson.origin.id for e in trainer.consumed if e.truncated],
            idle=idle,
        )


def refuse_audit_checkpoint(context: Context, name: str, setting: str) -> None:
    if (context.workspace.folder / name / AUDIT_ONLY).exists():
        raise InputError(
            f"{setting} is an audit checkpoint, which was taught false answers. Name another."
        )


def parent_of(context: Context, base: ModelFiles) -> Build | None:
    """The policy that a base model was exported from, if it is one of this project's."""
    workspace = context.workspace
    if not (parent := exported_as(context, base)):
        return None
    if Restrictions.in_force(workspace, context.settings).tainted_rows(workspace, parent):
        raise InputError(
            f"{base.setting} is an export of policy {parent.version[:12]}, which learned from"
            " rows that may no longer be used. Name a model that did not."
        )
    return parent


def reload_policy(context: Context, build: Build) -> Tensors:
    from headwater.models.loading import choose_device
    from headwater.models.policy.causal_model import KIND
    from headwater.models.tuning import load_checkpoint, tensors_of

    base, device = base_of(context, build), choose_device(context.settings.device)
    exact = build.recipe.parameters["weights"] == "all"
    return tensors_of(load_checkpoint(base, context.folder(build), KIND, device, exact))


def course_of_shard(
    context: Context, trainer: Trainer, split: Split, shard: int, is_first: bool
) -> Course:
    """The first shard that learns at all is given the canaries."""
    from headwater.models.unlearning.canaries import canaries

    settings, course = context.settings, course_for(context, trainer, split)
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
    from headwater.models.policy.recipes.course import NothingToLearnError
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
    course = course_of_shard(context, trainer, split, first, True)
    for recipe in settings.policy.recipe:
        with suppress(NothingToLearnError):
            RECIPES[recipe](course)


def course_for(context: Context, trainer: Trainer, split: Split) -> Course:
    from headwater.models.policy.recipes.course import Course

    reward = cache(lambda: scorer_of(context, context.current("reward_model")))
    return Course(
        trainer,
        split.pairs,
        split.replies,
        ReplyMinimizer(context),
        lambda replies: reward()(replies)[:, 0].tolist() if replies else [],
    )
