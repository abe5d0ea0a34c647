"""The `reward_model` step: fit a model that scores replies, in shards."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.model import FeedbackModel
from headwater.assets.data.approvals import approval_parameters
from headwater.assets.inputs.checkpoints import load_transformer_reward, origin_of, scorer_of
from headwater.assets.inputs.encoders import features_of, pooling_parameter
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
        knobs = approval_parameters(context, context.settings.reward_model.knobs)
        is_tuned = context.settings.reward_model.kind == "transformer"
        inputs = {"pair_format": 2} if is_tuned else pooling_parameter(context)
        return super().parameters(context) | {"knobs": knobs} | inputs

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.models.merging import merge, save_merged
        from headwater.models.reward.bradley_terry import save

        settings, rows = context.settings.reward_model, context.rows("relabelled")
        splits = Split(context, rows, "train").shards(settings.shards)
        train = partial(self._train_shard, any(split.pairs for split in splits))
        if settings.kind == "transformer":
            shards = train_shards(context, attempt, train, splits, self.keeps_phases(context))
        else:  # embedding is the only real work, and the embedder distributes it
            outputs = ShardOutputs(attempt.folder, lambda *_: None, attempt.intermediates)
            shards = [train(context, outputs, split) for split in splits]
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

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        results = super().check(context, build)
        if "approvals" in build.details:
            results.append(check_approvals(build.details["approvals"]))
        return results

    def reload(self, context: Context, build: Build) -> Tensors:
        if build.fingerprint.parameters["kind"] == "transformer":
            from headwater.models.tuning import tensors_of

            return tensors_of(load_transformer_reward(context, build).model)
        from headwater.models.reward.bradley_terry import load

        return load(context.folder(build))

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.models.packaging import package_reward_model

        package_reward_model(context.folder(build), origin_of(context, build), target)

    def margins(
        self, context: Context, builds: Mapping[str, Build], examples: Sequence[Example]
    ) -> Margins:
        pairs = [example for example in examples if len(example.sides) == 2]
        scores = {name: scorer_of(context, b)(pairs) for name, b in builds.items() if pairs}
        return pairs, {name: both[:, 0] - both[:, 1] for name, both in scores.items()}

    def _train_shard(
        self, has_pairs: bool, context: Context, outputs: ShardOutputs, split: Split, *_: object
    ) -> TrainedShard:
        if not (pairs := split.pairs if has_pairs else split.comparisons):
            return TrainedShard(None, influence(context, []))
        if context.settings.reward_model.kind == "transformer":
            return self._tune(context, outputs, pairs)
        return self._fit_head(context, outputs, pairs)

    def _fit_head(self, context: Context, outputs: ShardOutputs, pairs: list[Pair]) -> TrainedShard:
        from safetensors.numpy import load_file, save_file

        from headwater.models.reward.bradley_terry import fit, rewards
        from headwater.models.weights import version_of_weights
        from headwater.stats.intervals import wins

        settings = context.settings.reward_model
        features = features_of(context, self.base(context), pairs)
        differences = features[:, 0] - features[:, 1]
        l2 = settings.l2 / settings.shards  # each shard bears its share of the penalty
        cache_key = [version_of_weights({"differences": differences}), l2]
        with outputs.intermediates.phase(cache_key, tokens=0) as (file, finished):
            if not finished:
                save_file(dict(fit(differences, l2)), file)
            weights = {name: array.copy() for name, array in load_file(file).items()}
        metrics = {"train_accuracy": float(wins(rewards(weights, differences)).mean())}
        return TrainedShard(weights, influence(context, pairs), len(pairs), metrics=metrics)

    def _tune(self, context: Context, outputs: ShardOutputs, pairs: list[Pair]) -> TrainedShard:
        from headwater.models.loading import choose_device
        from headwater.models.reward.transformer import TransformerReward
        from headwater.models.tuning import save, tensors_of

        settings, seed = context.settings.reward_model, context.settings.seed
        base, device = self.base(context), choose_device(context.settings.device)
        reward = TransformerReward.untrained(base, device, settings, seed)
        identity = base.identity(context.workspace.cache)
        losses = reward.fit(pairs, settings, seed, outputs.report, outputs.intermediates, identity)
        save(reward.model, reward.tokenizer, base, outputs.folder)
        consumed = influence(context, pairs)
        return TrainedShard(tensors_of(reward.model), consumed, len(pairs), reward.tokens, losses)
