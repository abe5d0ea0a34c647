"""Which rows may not be used, and which models have learned from them."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any

from headwater.ledger.entries import Build, Request
from headwater.settings.schema import Settings
from headwater.workspace import Workspace

if TYPE_CHECKING:
    import polars as pl

_REASONS = {"erase": "erasure_request", "restrict": "restriction"}


@dataclass(frozen=True)
class Restrictions:
    requests: list[Request]
    withdrawn: list[str]
    retention_days: dict[str, int]
    as_of: date

    @classmethod
    def in_force(cls, workspace: Workspace, settings: Settings) -> Restrictions:
        sources = settings.sources.items()
        return cls(
            requests=[r for r in workspace.ledger.requests() if r.state == "open"],
            withdrawn=sorted(name for name, source in sources if source.withdrawn),
            retention_days={name: s.retention_days for name, s in sources if s.retention_days},
            as_of=settings.as_of or datetime.now(UTC).date(),
        )

    def __bool__(self) -> bool:
        return bool(self.requests or self.withdrawn or self.retention_days)

    def summary(self) -> dict[str, Any]:
        """What a step depends on. The date enters only where it matters."""
        return {
            "requests": [request.topic for request in self.requests],
            "withdrawn": self.withdrawn,
            "retention_days": self.retention_days,
            "as_of": self.as_of.isoformat() if self.retention_days else None,
        }

    def reason(self) -> pl.Expr:
        """Why a row may not be used, or null where it may."""
        import polars as pl

        source = pl.col("source")
        days = source.replace_strict(self.retention_days, default=None, return_dtype=pl.Int64)
        age = (pl.lit(self.as_of) - pl.col("time").dt.date()).dt.total_days()
        rules = [(self._requested(action), reason) for action, reason in _REASONS.items()] + [
            (source.is_in(self.withdrawn), "source_withdrawn"),
            (age > days, "retention_expired"),
            (days.is_not_null() & age.is_null(), "retention_unknown"),
        ]
        return pl.coalesce(pl.when(rule).then(pl.lit(reason)) for rule, reason in rules)

    def tainted_rows(self, workspace: Workspace, checkpoint: Build) -> int:
        """How many of the rows that influenced a checkpoint may no longer be used.

        It reads only text-free tables, so it still answers once the rows themselves are gone.
        """
        if not self:
            return 0
        raw = workspace.ledger.build(checkpoint.ancestors["raw"])
        index = workspace.store.read_frame("tables", raw.tables["index"])
        consumed = workspace.store.read_frame("tables", checkpoint.tables["consumed"])
        return index.join(consumed, on="id", how="semi").filter(self.reason().is_not_null()).height

    def _requested(self, action: str) -> pl.Expr:
        import polars as pl

        def keys(target: str) -> list[str]:
            chosen = (r for r in self.requests if (r.action, r.target) == (action, target))
            return [key for request in chosen for key in request.keys]

        is_subject = pl.element().struct.field("pseudonym").is_in(keys("subject"))
        return (
            pl.col("people").list.eval(is_subject).list.any()
            | pl.col("copy_key").is_in(keys("row"))
            | pl.col("source").is_in(keys("source"))
        )
