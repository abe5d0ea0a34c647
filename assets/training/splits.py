"""Turn relabelled rows into training examples."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from headwater.assets.inputs.language_models import language_models
from headwater.steps.contract import Context

if TYPE_CHECKING:
    import polars as pl

    from headwater.records.comparisons import Comparison
    from headwater.records.episodes import Episode
    from headwater.records.examples import Pair, Reply

_JUDGE = "dissatisfaction.judge"


class Split:
    """One split of `relabelled`, in an order that depends on its content alone."""

    def __init__(self, context: Context, rows: pl.DataFrame, name: str) -> None:
        self._context, self.rows, self._name = context, rows, name

    @cached_property
    def pairs(self) -> list[Pair]:
        from headwater.records.examples import ranked_pairs

        return ranked_pairs(self.rows, self._name, self._context.settings.seed)

    @cached_property
    def replies(self) -> list[Reply]:
        from headwater.curation.dissatisfaction import with_verdicts
        from headwater.records.examples import ranked_replies

        context, name = self._context, self._context.settings.dissatisfaction.judge
        replies = ranked_replies(self.rows, self._name, context.settings.seed)
        if not (name and replies):
            return with_verdicts(replies)
        return with_verdicts(replies, language_models(context).open(name, _JUDGE, minimized=True))

    @cached_property
    def comparisons(self) -> list[Comparison]:
        from headwater.records.comparisons import comparisons

        return comparisons(self.pairs, self.replies)


def judge_identity(context: Context) -> str | None:
    name = context.settings.dissatisfaction.judge
    return name and language_models(context).identity(name, _JUDGE)


def episodes_of(context: Context, sources: list[str], split: str) -> list[Episode]:
    import polars as pl

    from headwater.records.episodes import ranked_episodes

    rows = context.rows("relabelled").filter(pl.col("source").is_in(sources))
    return ranked_episodes(rows, split, context.settings.seed)
