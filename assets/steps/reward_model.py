from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.steps.learning import Learner, Shard, origin_of, weights_of
from headwater.assets.steps.studies import approval_parameters
from headwater.assets.training.shard_orders import Desk
from headwater.assets.training.sharding import train_shards
from headwater.assets.training.teaching import Split, base_of, influence
from headwater.checks.approvals import APPROVALS_HOLD, check_approvals
from headwater.errors import InputError
from headwater.ledger.entries import Build, Verdict
from headwater.models.hub import ModelFiles
from headwater.settings.schema import Settings
from headwater.steps.contract import Attempt, Context, Files

if TYPE_CHECKING:
    from headwater.assets.steps.learning import Margins
    from headwater.lessons import Lesson, Pair
    from headwater.models.reward.transformer import TransformerReward
    from headwater.models.weights import Tensors
    from headwater.statistics import Floats


class RewardModel(Learner):
    """A Bradley-Terry reward model: a head on sentence embeddings, or a fine-tuned transformer."""

    name = "reward_model"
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

    def check(self, context: Context, build: Build) -> list[Verdict]:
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
            desk = Desk(attempt.folder, lambda *_: None, attempt.parts)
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
        if build.recipe.parameters["kind"] == "transformer":
            from headwater.models.tuning import tensors_of

            return tensors_of(_transformer(context, build).model)
        from headwater.models.reward.bradley_terry import load

        return load(context.folder(build))

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.models.packaging import package_reward_model

        package_reward_model(context.folder(build), origin_of(context, build), target)

    def margins(
        self, context: Context, contenders: Mapping[str, Build], lessons: Sequence[Lesson]
    ) -> Margins:
        pairs = [lesson for lesson in lessons if len(lesson.sides) == 2]
        scores = {name: scorer_of(context, b)(pairs) for name, b in contenders.items() if pairs}
        return pairs, {name: both[:, 0] - both[:, 1] for name, both in scores.items()}

    def _learn(
        self, has_pairs: bool, context: Context, desk: Desk, split: Split, *_: object
    ) -> Shard:
        if not (pairs := split.pairs if has_pairs else split.comparisons):
            return Shard(None, influence(context, []))
        is_tuned = context.settings.reward_model.kind == "transformer"
        return (self._tune if is_tuned else self._fit)(context, desk, pairs)

    def _fit(self, context: Context, desk: Desk, pairs: list[Pair]) -> Shard:
        from safetensors.numpy import load_file, save_file

        from headwater.models.reward.bradley_terry import fit, rewards
        from headwater.models.weights import version_of_weights
        from headwater.statistics import wins

        settings, both = (
            context.settings.reward_model,
            features_of(context, self.base(context), pairs),
        )
        differences = both[:, 0] - both[:, 1]
        l2 = settings.l2 / settings.shards  # each shard bears its share of the penalty
        recipe = [version_of_weights({"differences": differences}), l2]
        with desk.parts.phase(recipe, tokens=0) as (file, finished):
            if not finished:
                save_file(dict(fit(differences, l2)), file)
            weights = {name: array.copy() for name, array in load_file(file).items()}
        accuracy = float(wins(rewards(weights, differences)).mean())
        return Shard(
            weights, influence(context, pairs), len(pairs), metrics={"train_accuracy": accuracy}
        )

    def _tune(self, context: Context, desk: Desk, pairs: list[Pair]) -> Shard:
        from headwater.models.loading import choose_device
        from headwater.models.reward.transformer import TransformerReward
        from headwater.models.tuning import save, tensors_of

        settings, seed = context.settings.reward_model, context.settings.seed
        base, device = self.base(context), choose_device(context.settings.device)
        reward = TransformerReward.untrained(base, device, settings, seed)
        identity = base.identity(context.workspace.cache)
        losses = reward.fit(pairs, settings, seed, desk.report, desk.parts, identity)
        save(reward.model, reward.tokenizer, base, desk.folder)
        consumed = influence(context, pairs)
        return Shard(tensors_of(reward.model), consumed, len(pairs), reward.tokens, losses)


def scorer_of(context: Context, build: Build) -> Callable[[Sequence[Lesson]], Floats]:
    """A stored reward model, which gives [lessons, sides]."""
    if build.recipe.parameters["kind"] == "transformer":
        model = _transformer(context, build)
        return lambda lessons: model([s for own in lessons for s in own.sides]).reshape(
            len(lessons), -1
        )
    from headwater.models.reward.bradley_terry import load, rewards

    weights, encoder = load(context.folder(build)), base_of(context, build)
    return lambda lessons: rewards(weights, features_of(context, encoder, lessons))


def features_of(context: Context, encoder: ModelFiles, lessons: Sequence[Lesson]) -> Floats:
    from headwater.models.embedding import Embedder
    from headwater.models.loading import choose_device
    from headwater.models.reward.bradley_terry import features

    embed = Embedder(encoder, choose_device(context.settings.device), context.workspace.cache)
    return features(lessons, embed)


def _transformer(context: Context, build: Build) -> TransformerReward:
    from headwater.models.loading import choose_device
    from headwater.models.reward.transformer import TransformerReward

    device, limit = choose_device(context.settings.device), build.recipe.parameters["max_length"]
    return TransformerReward.load(base_of(context, build), context.folder(build), device, limit)
