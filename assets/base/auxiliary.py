"""What the models beside the policy and the reward model have in common."""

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
    """Each scorer's score on each item, where higher is better. The baseline's name is `base`."""

    scores: Mapping[str, Floats]
    meaning: str  # of a score, and of the baseline
    consumed: pl.DataFrame | None = None
    unit: float = 1.0  # in which `gate.margin` counts


@dataclass(frozen=True)
class TrainingResult:
    tensors: Tensors
    method: str
    shard: TrainedShard
    notes: Sequence[str] = ()  # on whatever was left out or could not be done
    details: Mapping[str, Any] = field(default_factory=dict)
    page: Mapping[str, Any] = field(default_factory=dict)  # for its report; it quotes no row
    index: pl.DataFrame | None = None  # of the rows of any table that it read
    parent: Build | None = None
    base: PretrainedModel | None = None


class AuxiliaryModel(ModelStep, Method[SettingsT]):
    """It is switched on by its table, has a section in the evaluation, and is released."""

    is_gated: ClassVar[bool] = True  # by a score on held-out data

    def __init__(self, table: SettingsT, reads_rows: bool) -> None:
        self.settings, self.inputs = table, ("relabelled",) * reads_rows

    @abstractmethod
    def learn(self, context: Context, attempt: Attempt) -> TrainingResult: ...

    @abstractmethod
    def held_out(self, context: Context, contenders: Mapping[str, Build]) -> HeldOutScores | None:
        """It leaves out a champion that cannot take today's test."""

    def parameters(self, context: Context) -> dict[str, Any]:
        shared = context.settings.model_dump(include={"name", "seed", "device"})
        return self.settings.masked(context.workspace.key) | shared | {"checkpoint_seconds": None}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl

        from headwater.models.weights import version_of_weights

        found = self.learn(context, attempt)
        consumed, decisions = found.shard.consumed.with_columns(shard=pl.lit(0)), None
        if self.inputs:
            consumed, decisions = account_for(
                context,
                self.inputs,
                context.rows("relabelled"),
                [found.shard],
                found.parent,
                "last_steps_cut",
            )
        metrics = summed([found.shard])
        told: dict[str, Any] = {"method": found.method, "notes": found.notes}
        keep_findings(attempt, headline=self.headline)
        publish(
            self, context, attempt, metrics=metrics, settings=self.settings, **told, **found.page
        )
        return Files(
            "weights",
            version_of_weights(found.tensors),
            decisions,
            metrics=metrics,
            details={"shard_tokens": [found.shard.tokens], **told, **found.details},
            consumed=consumed,
            index=found.index,
            sources={name: source.namespace for name, source in self.settings.own_sources.items()},
            parent=found.parent,
            base=found.base,
        )

    @classmethod
    def show(cls, asset: Json) -> None:
        say(f"{asset['asset']} was trained by {asset['method']}.")
        for note in asset["notes"]:
            say(note, "yellow")
        super().show(asset)
