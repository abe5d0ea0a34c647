from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from headwater.assets.steps.learning import Learner
from headwater.assets.teaching import Split, base_of, influence
from headwater.errors import InputError
from headwater.ledger.entries import Build
from headwater.models.hub import ModelFiles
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

    def compute(self, context: Context, attempt: Attempt) -> Files:
        rows = context.rows("relabelled")
        if not (pairs := Split(context, rows, "train").comparisons):
            raise InputError(
                "reward_model learns from preference pairs, or from good and bad replies, and the"
                ' train split has neither. Add such a source, or set reward_model.kind = "none".'
            )
        fine_tuned = context.settings.reward_model.kind == "transformer"
        tensors, metrics = (self._tune if fine_tuned else self._fit)(context, attempt, pairs)
        return self.checkpoint(context, tensors, rows, influence(context, pairs), metrics, {})

    def reload(self, context: Context, build: Build) -> Tensors:
        if build.recipe.parameters["kind"] == "transformer":
            from headwater.models.tuning import tensors_of

            return tensors_of(_transformer(context, build).model)
        from headwater.models.reward.bradley_terry import load

        return load(context.folder(build))

    def margins(
        self, context: Context, contenders: Mapping[str, Build], lessons: Sequence[Lesson]
    ) -> Margins:
        pairs = [lesson for lesson in lessons if len(lesson.sides) == 2]
        scores = {name: scorer_of(context, b)(pairs) for name, b in contenders.items() if pairs}
        return pairs, {name: both[:, 0] - both[:, 1] for name, both in scores.items()}

    def _fit(
        self, context: Context, attempt: Attempt, pairs: list[Pair]
    ) -> tuple[Tensors, dict[str, float]]:
        from headwater.models.reward.bradley_terry import fit, rewards, save
        from headwater.statistics import wins

        both = features_of(context, self.base(context), pairs)
        differences = both[:, 0] - both[:, 1]
        weights = fit(differences, context.settings.reward_model.l2)
        save(weights, attempt.folder)
        return weights, {"train_accuracy": float(wins(rewards(weights, differences)).mean())}

    def _tune(
        self, context: Context, attempt: Attempt, pairs: list[Pair]
    ) -> tuple[Tensors, dict[str, float]]:
        from headwater.models.loading import choose_device
        from headwater.models.reward.transformer import TransformerReward
        from headwater.models.tuning import save, tensors_of

        settings, seed, base = (
            context.settings.reward_model,
            context.settings.seed,
            self.base(context),
        )
        reward = TransformerReward.untrained(
            base, choose_device(context.settings.device), settings, seed
        )
        report = partial(context.tracker.log_metrics, attempt.run_id)
        losses = reward.fit(pairs, settings, seed, report, attempt.progress)
        save(reward.model, reward.tokenizer, base, attempt.folder)
        metrics = {"steps": len(losses), "first_loss": losses[0], "last_loss": losses[-1]}
        return tensors_of(reward.model), metrics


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
