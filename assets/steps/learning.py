"""What the steps that train on pairs have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from headwater.checks.models import CHECKPOINT_CHECKS, check_checkpoint
from headwater.errors import InputError
from headwater.ledger.entries import Build, Verdict
from headwater.models.hub import ModelFiles, NotDownloadedError, locate
from headwater.steps.contract import Context, Files, Step

if TYPE_CHECKING:
    import polars as pl

    from headwater.models.weights import Tensors
    from headwater.records import Pair
    from headwater.statistics import Floats

    Margins = tuple[list[Pair], dict[str, Floats]]  # the pairs that were scored, and by whom


class Learner(Step):
    """A step that tunes or builds on a pretrained model, under the settings table of its name."""

    group = "models"
    inputs = ("relabelled",)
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
        return self._table(context) | shared | {"base_sha256": base}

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
        self, context: Context, contenders: Mapping[str, Build], pairs: list[Pair]
    ) -> Margins:
        """Score held-out pairs with each contender, and with the baselines that suit the model."""

    def base(self, context: Context, download: bool = False) -> ModelFiles:
        name, setting = self._table(context)[self.base_setting], f"{self.name}.{self.base_setting}"
        return locate(name, setting, context.workspace.folder, download=download)

    def training_pairs(self, context: Context, rows: pl.DataFrame) -> list[Pair]:
        from headwater.records import ranked_pairs

        pairs = ranked_pairs(rows, "train", context.settings.seed)
        if not pairs:
            raise InputError(
                f"{self.name} learns from preference pairs, and the train split has none."
                " Add a source with chosen and rejected replies."
            )
        return pairs

    def checkpoint(
        self,
        context: Context,
        tensors: Tensors,
        rows: pl.DataFrame,
        used: Sequence[Pair],
        left_out: Mapping[str, str],
        metrics: dict[str, float],
        truncated: Sequence[Pair] = (),
    ) -> Files:
        """Record the weights, what became of each row, and every vote that they learned from."""
        import polars as pl

        from headwater.models.weights import version_of_weights

        reason = pl.coalesce(
            pl.when(pl.col("kind") != "pair").then(pl.lit("not_a_pair")),
            pl.when(pl.col("split") == "test").then(pl.lit("held_out")),
            pl.col("id").replace_strict(left_out, default=None, return_dtype=pl.String),
        )
        dropped = rows.select("id", reason=reason, action=pl.lit("dropped")).drop_nulls()
        cut = rows.filter(pl.col("id").is_in([pair.id for pair in truncated]))
        changed = cut.select("id", reason=pl.lit("oldest_turns_cut"), action=pl.lit("changed"))
        consumed = [(voter, opening_key(context, pair)) for pair in used for voter in pair.voters]
        name, base = self._table(context)[self.base_setting], self.base(context)
        return Files(
            "weights",
            version_of_weights(tensors),
            pl.concat([dropped, changed]),
            metrics=metrics,
            details={"base": name, "revision": base.revision},
            tables={"consumed": pl.DataFrame(consumed, ["id", "opening"], orient="row")},
        )

    def _table(self, context: Context) -> dict[str, Any]:
        return dict(getattr(context.settings, self.name).model_dump())


def opening_key(context: Context, pair: Pair) -> str:
    """Lets an evaluation avoid the prompts that a model trained on, without storing them."""
    return context.workspace.key.hash("opening", pair.opening)


def base_of(context: Context, checkpoint: Build) -> ModelFiles:
    """The very model that a checkpoint was trained from, whatever the settings now say."""
    name, revision = checkpoint.details["base"], checkpoint.details.get("revision")
    who = f"The {checkpoint.topic} {checkpoint.version[:12]}"
    files = locate(name, who, context.workspace.folder, revision, download=True)
    if files.identity(context.workspace.cache) != checkpoint.recipe.parameters["base_sha256"]:
        raise InputError(
            f"{who} was trained from {name}, whose files have changed since."
            " Restore them, and give the new model a folder of its own."
        )
    return files
