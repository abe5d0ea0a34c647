"""The `reward_model` step: fit a model that scores replies, on pairs and ratings together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.model import FeedbackModel
from headwater.assets.data.approvals import approval_parameters
from headwater.assets.inputs.checkpoints import load_transformer_reward, origin_of, scorer_of
from headwater.assets.inputs.encoders import featurizer, pooling_parameter
from headwater.assets.training.results import TrainedShard, weights_of
from headwater.assets.training.shard_jobs import ShardOutputs
from headwater.assets.training.sharding import train_shards
from headwater.assets.training.shards import Shards
from headwater.assets.training.splits import Split
from headwater.checks.approvals import APPROVALS_HOLD, check_approvals
from headwater.errors import InputError
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.settings.schema import Settings
from headwater.steps.contract import Attempt, Context, Files
from headwater.steps.influence import influence

if TYPE_CHECKING:
    from headwater.assets.base.model import Scores
    from headwater.models.weights import Tensors
    from headwater.records.examples import Example

NOTHING_TO_LEARN = (
    "reward_model learns from preference pairs, or from good and bad replies, and the train split"
    ' has neither. Add such a source, or set reward_model.kind = "none".'
)


class RewardModel(FeedbackModel):
    """A Bradley-Terry reward model: linear in embeddings and style, or a fine-tuned transformer."""

    name = table = "reward_model"
    version = 3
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
        inputs = (
            {"pair_format": 2} if is_tuned else {"whole_text": True} | pooling_parameter(context)
        )
        return super().parameters(context) | {"knobs": knobs} | inputs

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.models.merging import save_merged

        shards = self.shards(context)
        if context.settings.reward_model.kind == "embedding":
            return self._fit_linear(context, attempt, shards)
        cache = self.shard_cache(context, attempt.intermediates)
        trained = train_shards(
            context, attempt, self._tune, shards.all, cache, self.keeps_phases(context)
        )
        if not (weights := weights_of(trained)):
            raise InputError(NOTHING_TO_LEARN)
        tensors = save_merged(weights, "mean", attempt.folder)
        return self.checkpoint(context, tensors, shards.outline, trained)

    def plan(self, context: Context) -> dict[str, Any]:
        """Count what it would learn from, and estimate the time by embedding a few of the texts."""
        from headwater.models.embedding import seconds_to_embed
        from headwater.models.loading import choose_device
        from headwater.records.schema import question_text, reply_text

        train, settings = self.shards(context).split("train"), context.settings
        compared = [comparison for comparison in train.comparisons if len(comparison.sides) == 2]
        sides = (side for comparison in compared for side in comparison.sides)
        texts = [
            text for prompt, reply in sides for text in (question_text(prompt), reply_text(reply))
        ]
        is_tuned, device = (
            settings.reward_model.kind == "transformer",
            choose_device(settings.device),
        )
        seconds = seconds_to_embed(
            self.base(context), device, texts if is_tuned else list(dict.fromkeys(texts))
        )
        passes = 3 * settings.reward_model.epochs if is_tuned else 1
        return {"examples": len(compared), "seconds": seconds * passes}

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

    def scores(
        self, context: Context, builds: Mapping[str, Build], examples: Sequence[Example]
    ) -> Scores:
        signs = [1, -1][: len(examples[0].sides)]
        rewards = {name: scorer_of(context, build)(examples) for name, build in builds.items()}
        return list(examples), {name: values @ signs for name, values in rewards.items()}

    def _fit_linear(self, context: Context, attempt: Attempt, shards: Shards) -> Files:
        """Fit on all the rows at once. Shards would save nothing, since embeddings are cached."""
        from headwater.models.reward.bradley_terry import observe, save
        from headwater.models.reward.selection import select
        from headwater.stats.intervals import wins

        settings, features = context.settings, featurizer(context, self.base(context))
        train = shards.split("train")
        observed = observe(
            train.pairs, train.replies, features, settings.source_weights, settings.seed
        )
        if not observed:
            raise InputError(NOTHING_TO_LEARN)
        selection, details = select(observed, settings.reward_model.l2), dict[str, Any]()
        tensors = selection.tensors
        if settings.reward_model.uses_features:
            from headwater.assets.data.features import FittedFeatures

            fitted = FittedFeatures(context, self.name)
            tensors, details["approvals"] = fitted.adjusted(tensors), fitted.record
        save(tensors, attempt.folder)
        metrics = {f"l2.{group}": penalty for group, penalty in selection.penalties.items()}
        metrics["cross_validated_accuracy"] = float(wins(selection.margins).mean())
        consumed, count = (
            influence(context, observed.examples),
            len(set(map(id, observed.examples))),
        )
        shard = TrainedShard(tensors, consumed, count, metrics=metrics)
        return self.checkpoint(context, tensors, shards.outline, [shard], **details)

    def _tune(
        self, context: Context, outputs: ShardOutputs, split: Split, *_: object
    ) -> TrainedShard:
        from headwater.models.loading import choose_device
        from headwater.models.reward.transformer import TransformerReward
        from headwater.models.tuning import save, tensors_of
        from headwater.records.comparisons import examples_in

        if not (pairs := [c for c in split.comparisons if len(c.sides) == 2]):
            return TrainedShard(None, influence(context, []))
        settings, seed = context.settings.reward_model, context.settings.seed
        base, device = self.base(context), choose_device(context.settings.device)
        reward = TransformerReward.untrained(base, device, settings, seed)
        identity, weights = base.identity(context.workspace.cache), context.settings.source_weights
        losses = reward.fit(
            pairs, settings, seed, outputs.report, outputs.intermediates, identity, weights
        )
        save(reward.model, reward.tokenizer, base, outputs.folder)
        consumed = influence(context, examples_in(pairs))
        return TrainedShard(tensors_of(reward.model), consumed, len(pairs), reward.tokens, losses)
