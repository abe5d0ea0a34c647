"""Divide the train split into shards, by period and by owner, without holding its text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

from headwater.assets.training.splits import Split
from headwater.settings.training import Sharded
from headwater.steps.contract import Context

if TYPE_CHECKING:
    import polars as pl

    Resplit = Callable[[Context, pl.DataFrame], pl.DataFrame]

# All that training reads of a row. A new vote that leaves its label as it was retrains nothing.
_LEARNED = ("id", "source", "kind", "prompt", "a", "b", "label", "tools", "segment", "time")


@dataclass(frozen=True)
class Shard:
    """The training rows of one group of owners, in one period."""

    period: date | None  # its first day. None for undated rows, or if there are no periods
    number: int  # within its period
    outline: pl.DataFrame
    split: Callable[[], Split]  # reads its rows

    @property
    def content(self) -> str:
        from headwater.records.row_hashes import version_from

        return version_from(self.outline["hash"])


class Shards:
    """The rows of `relabelled` as a model sees them. `resplit` may move rows between splits."""

    def __init__(self, context: Context, settings: Sharded, resplit: Resplit | None = None) -> None:
        import polars as pl

        self._context, self._settings = context, settings
        self._resplit = resplit or (lambda _, rows: rows)
        self._chunks = context.chunks("relabelled")
        self.outline = pl.concat(map(self._outline, range(len(self._chunks))))
        train = self.outline.filter(split="train")
        groups = train.partition_by("period", "number", as_dict=True)
        self.all = [
            self._shard(period, number, groups.get((period, number), train.clear()))
            for period in train["period"].unique().sort().to_list() or [None]
            for number in range(settings.shards)
        ]

    def split(self, name: str) -> Split:
        """Read the whole of a split."""
        return self._read(self.outline.filter(split=name), name)

    def _shard(self, period: date | None, number: int, outline: pl.DataFrame) -> Shard:
        return Shard(period, number, outline, lambda: self._read(outline, "train"))

    def _read(self, outline: pl.DataFrame, name: str) -> Split:
        import polars as pl

        from headwater.records.chunks import gather

        rows = gather(self._chunks, outline.select("id", "chunk")).sort("id")
        return Split(self._context, rows.with_columns(split=pl.lit(name)), name)

    def _outline(self, chunk: int) -> pl.DataFrame:
        import numpy as np
        import polars as pl

        from headwater.records.row_hashes import HASH_BYTES, row_hashes
        from headwater.records.schema import conform
        from headwater.records.shards import period_of, shard_of

        rows = self._resplit(self._context, conform(self._chunks[chunk].read()))
        hashes = np.frombuffer(row_hashes(rows.select(_LEARNED)), f"V{HASH_BYTES}")
        outline = rows.select("id", "split", "votes", period=period_of(self._settings.period))
        return outline.with_columns(
            chunk=pl.lit(chunk, pl.Int32),
            number=shard_of(rows, self._context.settings.seed, self._settings.shards),
            hash=pl.Series(hashes.tolist(), dtype=pl.Binary),
        )
