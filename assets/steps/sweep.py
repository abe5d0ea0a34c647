"""The steps of one trial of `headwater sweep`: train on part of the train split, score the rest.

They are in no project's graph, and register nothing. As builds, they are reused, traced and erased.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from headwater.assets.base.model import FeedbackModel
from headwater.assets.reporting import document
from headwater.assets.steps.policy import Policy
from headwater.assets.steps.reward_model import RewardModel
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.steps.contract import Attempt, Context, Files, Step
from headwater.steps.influence import influence, inherited

if TYPE_CHECKING:
    import polars as pl

_VALIDATION_ONE_IN = 5


def with_validation(context: Context, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows, with a fifth of the train split's prompts in the split `validation`."""
    import polars as pl

    from headwater.records.schema import opening_prompt

    seed = context.settings.seed
    hashes = (
        digest([seed, "validation", text]) for text in rows.select(opening_prompt())["opening"]
    )
    chosen = pl.Series([int(h, 16) % _VALIDATION_ONE_IN == 0 for h in hashes], dtype=pl.Boolean)
    moved = pl.when(chosen, split="train").then(pl.lit("validation"))
    return rows.with_columns(split=moved.otherwise("split"))


class TrialPolicy(Policy):
    """A policy that a sweep trained without the validation rows."""

    name = "trial_policy"
    model_spec = None  # type: ignore[assignment]
    resplit = staticmethod(with_validation)


class TrialRewardModel(RewardModel):
    """A reward model that a sweep fitted without the validation rows."""

    name = "trial_reward_model"
    model_spec = None  # type: ignore[assignment]
    resplit = staticmethod(with_validation)


class Trial(Step):
    """A trial's accuracy on the validation rows, beside the trivial baselines."""

    name = "sweep"
    version = 1
    group = "studies"
    kinds = frozenset({"mlflow"})

    def __init__(self, model: FeedbackModel, values: Mapping[str, Any]) -> None:
        self._model, self._values = model, dict(values)
        self.inputs = ("relabelled", model.name)

    def parameters(self, context: Context) -> dict[str, Any]:
        limit = context.settings.evaluation.max_pairs
        return self._values | {"model": self._model.table, "max_pairs": limit}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl

        from headwater.assets.measures.accuracy import rank
        from headwater.records.comparisons import examples_in

        shards, build = self._model.shards(context), context.current(self._model.name)
        splits = shards.split("train"), shards.split("validation")
        ranked = rank(context, self._model, {"candidate": build}, *splits)
        if not ranked.comparisons:
            raise InputError("The train split is too small to spare rows for validation. Add more.")
        measured = influence(context, examples_in(ranked.comparisons), "measured")
        consumed = pl.concat([measured, inherited(context, build)])
        return document(self, context, ranked.metrics(), self._values, consumed=consumed)
