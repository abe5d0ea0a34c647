"""What the steps that train a model have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar

from headwater.assets.training.teaching import base_of, inherited, judge_identity
from headwater.checks.models import CHECKPOINT_CHECKS, check_checkpoint
from headwater.ledger.entries import Build, Verdict
from headwater.models.hub import ModelFiles, NotDownloadedError, locate
from headwater.steps.contract import Attempt, Check, Context, Files, Step

if TYPE_CHECKING:
    import polars as pl

    from headwater.lessons import Lesson
    from headwater.models.training import Report
    from headwater.models.weights import Tensors
    from headwater.statistics import Floats

    Margins = tuple[list[Lesson], dict[str, Floats]]  # what was scored, and by whom


@dataclass(frozen=True)
class Shard:
    """What one shard learned, from the untouched base and its own rows."""

    tensors: Tensors | None  # unless it had nothing to learn from
    consumed: pl.DataFrame
    examples: int = 0
    tokens: int = 0
    losses: Sequence[float] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)  # a reason, by row
    truncated: Sequence[str] = ()
    idle: Mapping[int, str] = field(default_factory=dict)  # why it skipped a recipe, by its place


def weights_of(shards: Sequence[Shard]) -> list[Tensors]:
    return [shard.tensors for shard in shards if shard.tensors is not None]


def curves(context: Context, attempt: Attempt, earlier: Sequence[Shard]) -> Report:
    """In MLflow's charts, a shard's steps follow those of the shards before it."""
    done = sum(len(shard.losses) for shard in earlier)
    return lambda metrics, step: context.tracker.log_metrics(attempt.run_id, metrics, done + step)


def check_weights(build: Build, reloaded: Tensors) -> list[Verdict]:
    from headwater.models.weights import count_non_finite, version_of_weights

    return check_checkpoint(build.version, version_of_weights(reloaded), count_non_finite(reloaded))


class Model(Step):
    """A step whose weights `release` registers."""

    group = "models"
    checks: tuple[Check, ...] = CHECKPOINT_CHECKS

    def check(self, context: Context, build: Build) -> list[Verdict]:
        return check_weights(build, self.reload(context, build))

    @abstractmethod
    def reload(self, context: Context, build: Build) -> Tensors:
        """Load a stored checkpoint as its users will, and return the weights that arrived."""

    @abstractmethod
    def package(self, context: Context, build: Build, target: Path) -> None:
        """Write it as an MLflow model."""


def origin_of(context: Context, build: Build) -> dict[str, Any]:
    """What a packaged model must know to load its base."""
    base = base_of(context, build)
    found = {key: build.recipe.parameters.get(key) for key in ("kind", "max_length")}
    return {"base": base.reference, "revision": base.revision} | found


class Learner(Model):
    """A model of the project's feedback, on a pretrained one, under the settings of its name."""

    inputs: tuple[str, ...] = ("relabelled",)
    base_setting: ClassVar[str]  # the key in its table that names the pretrained model

    def prepare(self, context: Context) -> None:
        self.base(context, download=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        try:
            base = self.base(context).identity(context.workspace.cache)
        except NotDownloadedError:
            base = None
        shared = context.settings.model_dump(include={"seed", "device"})
        models = {"base_sha256": base, "dissatisfaction_judge": judge_identity(context)}
        return self._table(context) | shared | models

    @abstractmethod
    def margins(
        self, context: Context, contenders: Mapping[str, Build], lessons: Sequence[Lesson]
    ) -> Margins:
        """Score held-out lessons with each contender, and with the baselines that suit it."""

    def base(self, context: Context, download: bool = False) -> ModelFiles:
        name, setting = self._table(context)[self.base_setting], f"{self.name}.{self.base_setting}"
        return locate(name, setting, context.workspace.folder, download=download)

    def keeps_phases(self, context: Context) -> bool:
        """A copy of all the weights for each phase would cost more than it could save."""
        return bool(self._table(context)["weights"] != "all")

    def checkpoint(
        self,
        context: Context,
        tensors: Tensors,
        rows: pl.DataFrame,
        shards: Sequence[Shard],
        parent: Build | None = None,
        **details: Any,
    ) -> Files:
        """Record the weights, what became of each row, and every row that influenced them."""
        from headwater.models.weights import version_of_weights

        consumed, decisions = account_for(context, self.inputs, rows, shards, parent)
        name, base = self._table(context)[self.base_setting], self.base(context)
        return Files(
            "weights",
            version_of_weights(tensors),
            decisions,
            metrics=summed([shard for shard in shards if shard.tensors is not None]),
            details={
                "base": name,
                "revision": base.revision,
                "base_weights": base.count_weights(),
                "parent": parent and parent.number,
                "shard_tokens": [shard.tokens for shard in shards],
                **details,
            },
            tables={"consumed": consumed},
        )

    def _table(self, context: Context) -> dict[str, Any]:
        return dict(getattr(context.settings, self.name).model_dump(exclude={"checkpoint_seconds"}))


def account_for(
    context: Context,
    inputs: Sequence[str],
    rows: pl.DataFrame,
    shards: Sequence[Shard],
    parent: Build | None = None,
    cut: str = "oldest_turns_cut",
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The table `consumed`, and the decisions on the rows that were not trained on as they are."""
    import polars as pl

    own = pl.concat(s.consumed.with_columns(shard=pl.lit(at)) for at, s in enumerate(shards))
    is_vote = (pl.col("via") == "trained") & ~pl.col("id").is_in(rows["id"].implode())
    tables = [
        own.with_columns(via=pl.when(is_vote).then(pl.lit("relabelled_by")).otherwise("via")),
        *(inherited(context, b) for b in map(context.current, inputs) if "consumed" in b.tables),
        *([inherited(context, parent, "parent")] if parent else []),
    ]
    consumed = pl.concat(tables, how="diagonal")
    left_out = {row: why for shard in shards for row, why in shard.left_out.items()}
    reason = pl.coalesce(
        pl.when(pl.col("split") == "test").then(pl.lit("held_out")),
        pl.col("id").replace_strict(left_out, default=None, return_dtype=pl.String),
        pl.lit("not_for_this_recipe"),
    )
    unused = rows.join(consumed.filter(via="trained"), on="id", how="anti")
    dropped = unused.select("id", reason=reason, action=pl.lit("dropped"))
    shortened = rows.filter(pl.col("id").is_in([row for s in shards for row in s.truncated]))
    changed = shortened.select("id", reason=pl.lit(cut), action=pl.lit("changed"))
    return consumed, pl.concat([dropped, changed])


def summed(shards: Sequence[Shard]) -> dict[str, float]:
    """Amounts of work are added up, and everything else is averaged."""
    each = [
        {
            **s.metrics,
            **({"first_loss": s.losses[0], "last_loss": s.losses[-1]} if s.losses else {}),
        }
        for s in shards
    ]
    names = dict.fromkeys(name for own in each for name in own)
    return {name: fmean(own[name] for own in each if name in own) for name in names} | {
        "examples": sum(shard.examples for shard in shards),
        "tokens": sum(shard.tokens for shard in shards),
        "steps": sum(len(shard.losses) for shard in shards),
    }
