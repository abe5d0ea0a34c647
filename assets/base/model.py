"""The base classes of steps that train a model."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from headwater.assets.inputs.files import model_digest
from headwater.assets.training.results import TrainedShard, account_for, summed
from headwater.assets.training.shard_cache import ShardCache
from headwater.assets.training.shards import Shards
from headwater.assets.training.splits import judge_identity
from headwater.checks.models import CHECKPOINT_CHECKS, check_checkpoint
from headwater.ledger.entries import Build, CheckResult, ModelSpec, PretrainedModel
from headwater.models.hub import ModelFiles, locate
from headwater.steps.contract import Check, Context, Files, Step
from headwater.storage.intermediates import Intermediates

if TYPE_CHECKING:
    import polars as pl

    from headwater.models.weights import Tensors
    from headwater.records.examples import Example
    from headwater.stats.intervals import Floats

    Scores = tuple[list[Example], dict[str, Floats]]  # the examples, and each model's scores


class ModelStep(Step):
    """A step whose weights `release` registers."""

    group = "models"
    model_spec: ClassVar[ModelSpec]
    packaging_version: ClassVar[int] = 1  # raise it to register the same weights anew
    checks: tuple[Check, ...] = CHECKPOINT_CHECKS

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return check_weights(build, self.reload(context, build))

    @abstractmethod
    def reload(self, context: Context, build: Build) -> Tensors:
        """Load a stored checkpoint as its users will, and return the weights that arrived."""

    @abstractmethod
    def package(self, context: Context, build: Build, target: Path) -> None:
        """Write a stored checkpoint to `target` as an MLflow model."""


class FeedbackModel(ModelStep):
    """A pretrained model that is tuned on the feedback, under a table of the settings."""

    inputs: tuple[str, ...] = ("relabelled",)
    table: ClassVar[str]
    base_setting: ClassVar[str]  # the key in its table that names the pretrained model
    tie: ClassVar[float] = 0.0  # two scores that differ by less than this count as equal

    def prepare(self, context: Context) -> None:
        self.base(context, download=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        base = model_digest(context, *self._base_name(context))
        shared = context.settings.model_dump(include={"seed", "device"})
        models = {"base_sha256": base, "dissatisfaction_judge": judge_identity(context)}
        weights = context.settings.source_weights or None
        return self._table(context) | shared | models | {"source_weights": weights}

    @abstractmethod
    def scores(
        self, context: Context, builds: Mapping[str, Build], examples: Sequence[Example]
    ) -> Scores:
        """Score pairs, or else replies, with each build. A pair's score is its margin."""

    def resplit(self, context: Context, rows: pl.DataFrame) -> pl.DataFrame:
        """Return some of the rows, each with the split that it has for this model."""
        return rows

    def shards(self, context: Context) -> Shards:
        return Shards(context, getattr(context.settings, self.table), self.resplit)

    def shard_cache(self, context: Context, intermediates: Intermediates) -> ShardCache | None:
        """Open the cache of trained shards, unless the model is trained in one piece."""
        if not getattr(context.settings, self.table).is_divided:
            return None
        recipe = self.parameters(context) | {"merge": None, "period": None}
        models = (context.workspace.ledger.current(name) for name in self.inputs[1:])
        return ShardCache(intermediates, [recipe, [model and model.version for model in models]])

    def base(self, context: Context, download: bool = False) -> ModelFiles:
        return locate(*self._base_name(context), context.workspace.folder, download=download)

    def keeps_phases(self, context: Context) -> bool:
        """Say whether to cache each training phase. Shards are cached whole; full weights never."""
        settings = getattr(context.settings, self.table)
        return not (settings.is_divided or settings.weights == "all")

    def checkpoint(
        self,
        context: Context,
        tensors: Tensors,
        rows: pl.DataFrame,
        shards: Sequence[TrainedShard],
        parent: Build | None = None,
        **details: Any,
    ) -> Files:
        """Record the weights, what became of each row, and every row that influenced them."""
        from headwater.models.weights import version_of_weights

        consumed, decisions = account_for(context, self.inputs, rows, shards, parent)
        metrics = summed([shard for shard in shards if shard.tensors is not None])
        metrics["tokens_trained_now"] = sum(s.tokens - s.reused_tokens for s in shards)
        return Files(
            "weights",
            version_of_weights(tensors),
            decisions,
            metrics=metrics,
            details={"shard_tokens": [shard.tokens for shard in shards], **details},
            parent=parent,
            base=pretrained(self._table(context)[self.base_setting], self.base(context)),
            consumed=consumed,
        )

    def _base_name(self, context: Context) -> tuple[str, str]:
        """Return the pretrained model's name, and the setting that gives it."""
        return self._table(context)[self.base_setting], f"{self.table}.{self.base_setting}"

    def _table(self, context: Context) -> dict[str, Any]:
        table = getattr(context.settings, self.table)
        return dict(table.model_dump(exclude={"checkpoint_seconds", "trainer"}))


def check_weights(build: Build, reloaded: Tensors) -> list[CheckResult]:
    from headwater.models.weights import count_non_finite, version_of_weights

    return check_checkpoint(build.version, version_of_weights(reloaded), count_non_finite(reloaded))


def pretrained(name: str, files: ModelFiles) -> PretrainedModel:
    """Describe a base model for the ledger."""
    return PretrainedModel(name=name, revision=files.revision, weights=files.count_weights())
