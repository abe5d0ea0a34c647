"""The `policy` step: tune a chat model on the feedback, in shards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from headwater.assets.base.model import FeedbackModel
from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.checkpoints import (
    parent_of,
    policy_of,
    refuse_audit_checkpoint,
    reload_policy,
    serving_config,
)
from headwater.assets.training.recipes import (
    new_trainer,
    plants_canaries,
    require_expressible,
    shard_recipe_context,
)
from headwater.assets.training.results import TrainedShard, weights_of
from headwater.assets.training.rewards import reward_identity, reward_of
from headwater.assets.training.shard_jobs import ShardOutputs
from headwater.assets.training.sharding import train_shards
from headwater.assets.training.splits import Split
from headwater.checks.reinforcement import check_reinforcement, reinforcement_checks
from headwater.errors import InputError
from headwater.extras import require_extra
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.models.hub import ModelFiles
from headwater.progress import log
from headwater.settings.schema import Settings
from headwater.steps.contract import Attempt, Context, Files
from headwater.steps.influence import influence

if TYPE_CHECKING:
    from headwater.assets.base.model import Scores
    from headwater.models.weights import Tensors
    from headwater.records.examples import Example


class Policy(FeedbackModel):
    """A Hugging Face chat model, tuned by the recipes in `policy.recipe`."""

    name = table = "policy"
    version = 6
    packaging_version = 2
    libraries: ClassVar[tuple[str, ...]] = ("peft", "torch", "transformers")
    model_spec = ModelSpec(
        suffix="policy", task="text-generation", description="A chat model tuned on feedback"
    )
    kinds = frozenset({"huggingface", "pytorch"})
    base_setting = "model"
    tie = (
        2e-4  # nats per token. Without it, weights that barely moved could rank every pair rightly
    )

    def __init__(self, settings: Settings) -> None:
        if settings.policy.needs_reward_model:
            self.inputs = ("relabelled", "reward_model")
        self.checks += reinforcement_checks(settings.policy)

    def prepare(self, context: Context) -> None:
        refuse_audit_checkpoint(context, context.settings.policy.model, "policy.model")
        if context.settings.policy.verifies:
            reward_of(context)  # a broken function or pattern stops the run before it starts
        if context.settings.policy.load_in_4bit:
            require_extra("quantized", "policy.load_in_4bit", "bitsandbytes")
        super().prepare(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        writes, forgetting = context.settings.policy.writes_text, context.settings.forgetting
        return super().parameters(context) | {
            "minimize": detection_parameters(context) if writes else None,
            "canaries": (forgetting and forgetting.canaries) or None,
            "reward_pattern": None,
            "max_unsupported": None,
            "reward_sha256": reward_identity(context),
        }

    def base(self, context: Context, download: bool = False) -> ModelFiles:
        four_bit = context.settings.policy.load_in_4bit
        return replace(super().base(context, download), four_bit=four_bit)

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.assets.training.planning import plan_policy, summary_of
        from headwater.models.merging import save_merged

        settings, base, shards = context.settings, self.base(context), self.shards(context)
        parent, cache = parent_of(context, base), self.shard_cache(context, attempt.intermediates)
        require_expressible(context, base, shards, cache)
        if self.model_spec and not context.from_snapshots:  # not for a sweep or an erasure
            for line in summary_of(plan_policy(context, base, shards, cache)):
                log.info(line)
        trained = train_shards(
            context,
            attempt,
            self._train,
            shards.all,
            cache,
            self.keeps_phases(context),
            settings.compute.replicas,
            first_differs=plants_canaries(context),
        )
        fullest = max(trained, key=lambda shard: len(shard.left_out))  # its reasons say most
        for position, reason in fullest.skipped_recipes.items():
            if all(position in shard.skipped_recipes for shard in trained):
                raise InputError(reason)
        tensors = save_merged(weights_of(trained), settings.policy.merge, attempt.folder)
        return self.checkpoint(context, tensors, shards.outline, trained, parent)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return [*super().check(context, build), *check_reinforcement(self.checks, build.metrics)]

    def reload(self, context: Context, build: Build) -> Tensors:
        return reload_policy(context, build)

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.models.packaging import package_policy

        package_policy(context.folder(build), serving_config(context, build), target)

    def scores(
        self, context: Context, builds: Mapping[str, Build], examples: Sequence[Example]
    ) -> Scores:
        from headwater.models.policy.judging import judge_policies

        policies = {name: policy_of(context, build) for name, build in builds.items()}
        max_length = builds["candidate"].fingerprint.parameters.get("max_length")
        return judge_policies(policies, examples, max_length)

    def _train(
        self, context: Context, outputs: ShardOutputs, split: Split, number: int, is_first: bool
    ) -> TrainedShard:
        import polars as pl

        from headwater.models.policy.recipes.catalogue import RECIPES
        from headwater.models.policy.recipes.context import NothingToLearnError
        from headwater.models.tuning import save, tensors_of

        trainer = new_trainer(context, self.base(context), outputs.report, outputs.intermediates)
        recipe_context = shard_recipe_context(context, trainer, split, number, is_first)
        skipped = {}
        for position, recipe in enumerate(context.settings.policy.recipe):
            try:
                RECIPES[recipe](recipe_context)
            except NothingToLearnError as error:
                skipped[position] = str(error)
                if not context.settings.policy.is_divided:
                    raise InputError(str(error)) from None
        if trainer.losses:
            save(trainer.tuned, trainer.tokenizer, trainer.files, outputs.folder)
        trained = [example.raw for example in trainer.consumed]
        if planted := {e.origin.id for e in trained if e.origin.planted and not e.origin.generated}:
            recipe_context.metrics["canaries"] = len(planted)
        prompted = influence(context, recipe_context.asked, "prompted")
        return TrainedShard(
            tensors_of(trainer.tuned) if trainer.losses else None,
            pl.concat([influence(context, trained), prompted]),
            examples=len(trained),
            tokens=trainer.tokens,
            losses=trainer.losses,
            metrics=recipe_context.metrics,
            left_out=recipe_context.left_out,
            changed={e.raw.origin.id: e.change for e in trainer.consumed if e.change},
            skipped_recipes=skipped,
            reused_tokens=trainer.reused_tokens,
        )
