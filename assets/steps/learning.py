"""What the steps that train a model have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from headwater.assets.teaching import judge_identity
from headwater.checks.models import CHECKPOINT_CHECKS, check_checkpoint
from headwater.ledger.entries import Build, Verdict
from headwater.models.hub import ModelFiles, NotDownloadedError, locate
from headwater.steps.contract import Context, Files, Step

if TYPE_CHECKING:
    import polars as pl

    from headwater.lessons import Lesson
    from headwater.models.weights import Tensors
    from headwater.statistics import Floats

    Margins = tuple[list[Lesson], dict[str, Floats]]  # what was scored, and by whom


class Learner(Step):
    """A step that tunes or builds on a pretrained model, under the settings table of its name."""

    group = "models"
    inputs: tuple[str, ...] = ("relabelled",)
    checks = CHECKPOINT_CHECKS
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

    def check(self, context: Context, build: Build) -> list[Verdict]:
        from headwater.models.weights import count_non_finite, version_of_weights

        tensors = self.reload(context, build)
        return check_checkpoint(
            build.version, version_of_weights(tensors), count_non_finite(tensors)
        )

    @abstractmethod
    def reload(self, context: Context, build: Build) -> Tensors:
        """Load a stored checkpoint as its users will, and return the weights that arrived."""

    @abstractmethod
    def margins(
        self, context: Context, contenders: Mapping[str, Build], lessons: Sequence[Lesson]
    ) -> Margins:
        """Score held-out lessons with each contender, and with the baselines that suit it."""

    def base(self, context: Context, download: bool = False) -> ModelFiles:
        name, setting = self._table(context)[self.base_setting], f"{self.name}.{self.base_setting}"
        return locate(name, setting, context.workspace.folder, download=download)

    def checkpoint(
        self,
        context: Context,
        tensors: Tensors,
        rows: pl.DataFrame,
        consumed: pl.DataFrame,
        metrics: dict[str, float],
        left_out: Mapping[str, str],
        truncated: Sequence[str] = (),
    ) -> Files:
        """Record the weights, what became of each row, and every row that influenced them."""
        import polars as pl

        from headwater.models.weights import version_of_weights

        reason = pl.coalesce(
            pl.when(pl.col("split") == "test").then(pl.lit("held_out")),
            pl.col("id").replace_strict(left_out, default=None, return_dtype=pl.String),
            pl.lit("not_for_this_recipe"),
        )
        unused = rows.join(consumed.filter(via="trained"), on="id", how="anti")
        dropped = unused.select("id", reason=reason, action=pl.lit("dropped"))
        cut = rows.filter(pl.col("id").is_in(list(truncated)))
        changed = cut.select("id", reason=pl.lit("oldest_turns_cut"), action=pl.lit("changed"))
        name, base = self._table(context)[self.base_setting], self.base(context)
        return Files(
            "weights",
            version_of_weights(tensors),
            pl.concat([dropped, changed]),
            metrics=metrics,
            details={"base": name, "revision": base.revision},
            tables={"consumed": consumed},
        )

    def _table(self, context: Context) -> dict[str, Any]:
        return dict(getattr(context.settings, self.name).model_dump(exclude={"checkpoint_seconds"}))
