"""What the models beside the policy and the reward model have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from headwater.assets.steps.learning import Model, Shard, account_for, summed
from headwater.assets.studies.reporting import keep_findings, publish
from headwater.ledger.entries import Build
from headwater.settings.table import Table
from headwater.steps.contract import Attempt, Context, Files

if TYPE_CHECKING:
    import polars as pl

    from headwater.models.weights import Tensors
    from headwater.statistics import Floats

Own = TypeVar("Own", bound=Table)


@dataclass(frozen=True)
class HeldOut:
    """Each scorer's score on each item, where higher is better. The baseline's name is `base`."""

    scores: Mapping[str, Floats]
    meaning: str  # of a score, and of the baseline
    consumed: pl.DataFrame | None = None
    unit: float = 1.0  # in which `gate.margin` counts


@dataclass(frozen=True)
class Result:
    tensors: Tensors
    method: str
    shard: Shard
    notes: Sequence[str] = ()  # on whatever was left out or could not be done
    details: Mapping[str, Any] = field(default_factory=dict)
    page: Mapping[str, Any] = field(default_factory=dict)  # for its report; it quotes no row
    index: pl.DataFrame | None = None  # of the rows of any table that it read
    parent: Build | None = None


class Specialist(Model, Generic[Own]):
    """It is switched on by its table, has a section in the evaluation, and is released."""

    headline: ClassVar[Sequence[str]]  # the metrics that are printed
    is_gated: ClassVar[bool] = True  # by a score on held-out data

    def __init__(self, table: Own, reads_rows: bool) -> None:
        self.table, self.inputs = table, ("relabelled",) * reads_rows

    @abstractmethod
    def learn(self, context: Context, attempt: Attempt) -> Result: ...

    @abstractmethod
    def held_out(self, context: Context, contenders: Mapping[str, Build]) -> HeldOut | None:
        """It leaves out a champion that cannot take today's test."""

    def parameters(self, context: Context) -> dict[str, Any]:
        own = self.table.model_dump(exclude={"checkpoint_seconds"})
        return own | context.settings.model_dump(include={"name", "seed", "device"})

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
        publish(self, context, attempt, metrics=metrics, settings=self.table, **told, **found.page)
        details = {
            "shard_tokens": [found.shard.tokens],
            "parent": found.parent and found.parent.number,
        }
        return Files(
            "weights",
            version_of_weights(found.tensors),
            decisions,
            metrics=metrics,
            details=details | told | dict(found.details),
            tables={"consumed": consumed} | ({} if found.index is None else {"index": found.index}),
        )
