"""The base class of models other than the policy and the reward model."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from headwater.assets.base.method import Method, SettingsT
from headwater.assets.base.model import ModelStep
from headwater.assets.reporting import keep_findings, publish
from headwater.assets.training.results import TrainedShard, account_for, summed
from headwater.audit.reports.terminal import Json, say
from headwater.ledger.entries import Build, PretrainedModel
from headwater.steps.contract import Attempt, Context, Files

if TYPE_CHECKING:
    import polars as pl

    from headwater.models.weights import Tensors
    from headwater.stats.intervals import Floats


@dataclass(frozen=True)
class HeldOutScores:
    """Each model's score on each held-out item. Higher is better, and the baseline is `base`."""

    scores: Mapping[str, Floats]
    meaning: str  # explains the score and the baseline, in the report
    consumed: pl.DataFrame | None = None
    unit: float = 1.0  # `gate.margin` is a multiple of this


@dataclass(frozen=True)
class TrainingResult:
    tensors: Tensors
    method: str
    shard: TrainedShard
    notes: Sequence[str] = ()  # what was left out or could not be done
    details: Mapping[str, Any] = field(default_factory=dict)
    page: Mapping[str, Any] = field(default_factory=dict)  # report values, which quote no row
    index: pl.DataFrame | None = None  # of the rows read from outside the graph
    parent: Build | None = None
    base: PretrainedModel | None = None


class AuxiliaryModel(ModelStep, Method[SettingsT]):
    """An optional method that trains a model, has a section in the evaluation, and is released."""

    is_gated: ClassVar[bool] = True  # whether promotion depends on a held-out score

    def __init__(self, table: SettingsT, reads_rows: bool) -> None:
        self.settings = table
        self.inputs = ("relabelled",) if reads_rows else ()

    @abstractmethod
    def learn(self, context: Context, attempt: Attempt) -> TrainingResult: ...

    @abstractmethod
    def held_out(self, context: Context, builds: Mapping[str, Build]) -> HeldOutScores | None:
        """Score the candidate, and the champion if the current test can score it."""

    def parameters(self, context: Context) -> dict[str, Any]:
        shared = context.settings.model_dump(include={"name", "seed", "device"})
        return self.settings.masked(context.workspace.key) | shared | {"checkpoint_seconds": None}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl

        from headwater.models.weights import version_of_weights

        result = self.learn(context, attempt)
        consumed, decisions = result.shard.consumed.with_columns(shard=pl.lit(0)), None
        if self.inputs:
            rows = context.rows("relabelled")
            consumed, decisions = account_for(
                context, self.inputs, rows, [result.shard], result.parent
            )
        metrics = summed([result.shard])
        summary: dict[str, Any] = {"method": result.method, "notes": result.notes}
        keep_findings(attempt, headline=self.headline)
        page = {**summary, **result.page}
        publish(self, context, attempt, metrics=metrics, settings=self.settings, **page)
        return Files(
            "weights",
            version_of_weights(result.tensors),
            decisions,
            metrics=metrics,
            details={"shard_tokens": [result.shard.tokens], **summary, **result.details},
            consumed=consumed,
            index=result.index,
            sources={
                name: source.namespace for name, source in self.settings.method_sources.items()
            },
            parent=result.parent,
            base=result.base,
        )

    @classmethod
    def show(cls, asset: Json) -> None:
        say(f"{asset['asset']} was trained by {asset['method']}.")
        for note in asset["notes"]:
            say(note, "yellow")
        super().show(asset)
