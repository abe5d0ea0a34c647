from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from headwater.assets.steps.learning import Learner, base_of
from headwater.ledger.entries import Build
from headwater.models.hub import ModelFiles
from headwater.steps.contract import Attempt, Context, Files

if TYPE_CHECKING:
    from headwater.assets.steps.learning import Margins
    from headwater.models.weights import Tensors
    from headwater.records import Pair
    from headwater.statistics import Floats


class RewardModel(Learner):
    """A Bradley-Terry reward model over cached sentence embeddings and length."""

    name = "reward_model"
    kinds = frozenset({"huggingface", "scikitlearn"})
    base_setting = "encoder"

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.models.reward.bradley_terry import fit, margins, save
        from headwater.statistics import wins

        rows = context.rows("relabelled")
        pairs = self.training_pairs(context, rows)
        differences = _differences(context, self.base(context), pairs)
        weights = fit(differences, context.settings.reward_model.l2)
        save(weights, attempt.folder)
        metrics = {"train_accuracy": float(wins(margins(weights, differences)).mean())}
        return self.checkpoint(context, weights, rows, pairs, {}, metrics)

    def reload(self, context: Context, build: Build) -> Tensors:
        from headwater.models.reward.bradley_terry import load

        return load(context.folder(build))

    def margins(
        self, context: Context, contenders: Mapping[str, Build], pairs: list[Pair]
    ) -> Margins:
        from headwater.models.reward.bradley_terry import margins

        return pairs, {
            name: margins(
                self.reload(context, build), _differences(context, base_of(context, build), pairs)
            )
            for name, build in contenders.items()
        }


def _differences(context: Context, encoder: ModelFiles, pairs: list[Pair]) -> Floats:
    from headwater.models.embedding import Embedder
    from headwater.models.loading import choose_device
    from headwater.models.reward.bradley_terry import feature_differences

    embed = Embedder(encoder, choose_device(context.settings.device), context.workspace.cache)
    return feature_differences(pairs, embed)
