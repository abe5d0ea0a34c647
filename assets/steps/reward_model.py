from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.model import FeedbackModel
from headwater.assets.inputs.checkpoints import _transformer, origin_of, scorer_of
from headwater.assets.inputs.encoders import approval_parameters, features_of
from headwater.assets.training.results import TrainedShard, weights_of
from headwater.assets.training.shard_jobs import ShardOutputs
from headwater.assets.training.sharding import train_shards
from headwater.assets.training.splits import Split
from headwater.checks.approvals import APPROVALS_HOLD, check_approvals
from headwater.errors import InputError
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.settings.schema import Settings
from headwater.steps.contract import Attempt, Context, Files
from headwater.steps.influence import influence

if TYPE_CHECKING:
    from headwater.assets.base.model import Margins
    from headwater.models.weights import Tensors
    from headwater.records.examples import Example, Pair


class RewardModel(FeedbackModel):
    """A Bradley-Terry reward model: a head on sentence embeddings, or a fine-tuned transformer."""

    name = "reward_model"
    version = 1
    libraries = ("peft", "scikit-learn", "torch", "transformers")
    model_spec = ModelSpec(
        suffix="reward",
        task="text-ranking",
        description="A reward model, which scores a reply to a prompt",
    )
    kinds = frozenset({"huggingface", "scikitlearn"})
    base_setting = "encoder"

    def __init__(self, settings: Settings) -> None:
        if settings.reward_model.uses_features:
            self.inputs = ("relabelled", "preference_features")
            self.checks = (*self.checks, APPROVALS_HOLD)

    def parameters(self, context: Context) -> dict[str, Any]:
        return super().parameters(context) | {
            "knobs": approval_parameters(context, context.settings.reward_model.knobs)
        }

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        own = [check_approvals(build.details["approvals"])] if "approvals" in build.details else []
        return [*super().check(context, build), *own]

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.models.merging import merge, save_merged
        from headwater.models.reward.bradley_terry import save

        settings, rows = context.settings.reward_model, context.rows("relabelled")
        splits = Split(context, rows, "train").shards(settings.shards)
        learn = partial(self._learn, any(split.pairs for split in splits))
        if settings.kind == "transformer":
            shards = train_shards(context, attempt, learn, splits, self.keeps_phases(context))
        else:  # the work is in the embeddings, which are spread by themselves
            desk = ShardOutputs(attempt.folder, lambda *_: None, attempt.intermediates)
            shards = [learn(context, desk, split) for split in splits]
        if not (weights := weights_of(shards)):
            raise InputError(
                "reward_model learns from preference pairs, or from good and bad replies, and the"
                ' train split has neither. Add such a source, or set reward_model.kind = "none".'
            )
        if settings.kind == "transformer":
            tensors = save_merged(weights, "mean", attempt.folder)
            return self.checkpoint(context, tensors, rows, shards)
        tensors, details = merge(weights), dict[str, Any]()
        if settings.uses_features:
            from headwater.assets.data.features import FittedFeatures

            fitted = FittedFeatures(context, self.name)
            tensors, details["approvals"] = fitted.adjusted(tensors), fitted.record
        save(tensors, attempt.folder)
        return self.checkpoint(context, tensors, rows, shards, **details)

    def reload(self, context: Context, build: Build) -> Tensors:
        if build.fingerprint.parameters["kind"] == "transformer":
            from headwater.models.tuning import tensors_of

            return tensors_of(_transformer(context, build).model)
        from headwater.models.reward.bradley_terry import load

        return load(context.folder(build))

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.models.packaging import package_reward_model

        package_reward_model(context.folder(build), origin_of(context, build), target)

    def margins(
        self, context: Context, contenders: Mapping[str, Build], lessons: Sequence[Example]
    ) -> Margins:
        pairs = [lesson for lesson in lessons if len(lesson.sides) == 2]
        scores = {name: scorer_of(context, b)(pairs) for name, b in contenders.items() if pairs}
        return pairs, {name: both[:, 0] - both[:, 1] for name, both in scores.items()}

    def _learn(
        self, has_pairs: bool, context: Context, desk: ShardOutputs, split: Split, *_: object
    ) -> TrainedShard:
        if not (pairs := split.pairs if has_pairs else split.comparisons):
            return TrainedShard(None, influence(context, []))
        is_tuned = context.settings.reward_model.kind == "transformer"
        return (self._tune if is_tuned else self._fit)(context, desk, pairs)

    def _fit(self, context: Context, desk: ShardOutputs, pairs: list[Pair]) -> TrainedShard:
        from safetensors.numpy import load_file, save_file

        from headwater.models.reward.bradley_terry import fit, rewards
        from headwater.models.weights import version_of_weights
        from headwater.stats.intervals import wins

        settings, both = (
            context.settings.reward_model,
            features_of(context, self.base(context), pairs),
        )
        differences = both[:, 0] - both[:, 1]
        l2 = settings.l2 / settings.shards  # each shard bears its share of the penalty
        recipe = [version_of_weights({"differences": differences}), l2]
        with desk.intermediates.phase(recipe, tokens=0) as (file, finished):
            if not finished:
                save_file(dict(fit(differences, l2)), file)
            weights = {name: array.copy() for name, array in load_file(file).items()}
        accuracy = float(wins(rewards(weights, differences)).mean())
        return TrainedShard(
            weights, influence(context, pairs), len(pairs), metrics={"train_accuracy": accuracy}
        )

    def _tune(self, context: Context, desk: ShardOutputs, pairs: list[Pair]) -> TrainedShard:
        from headwater.models.loading import choose_device
        from headwater.models.reward.transformer import TransformerReward
        from headwater.models.tuning import save, tensors_of

        settings, seed = context.settings.reward_model, context.settings.seed
        base, device = self.base(context), choose_device(context.settings.device)
        reward = TransformerReward.untrained(base, device, settings, seed)
        identity = base.identity(context.workspace.cache)
        losses = reward.fit(pairs, settings, seed, desk.report, desk.intermediates, identity)
        save(reward.model, reward.tokenizer, base, desk.folder)
        consumed = influence(context, pairs)
        return TrainedShard(tensors_of(reward.model), consumed, len(pairs), reward.tokens, losses)
