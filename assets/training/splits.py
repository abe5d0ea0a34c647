"""What the steps that train and judge models draw on: lessons, checkpoints and minimizing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from headwater.assets.data.minimizing import detector_for
from headwater.assets.inputs.language_models import language_models
from headwater.settings.minimize import DIRECT_TYPES
from headwater.steps.contract import Context

if TYPE_CHECKING:
    import polars as pl

    from headwater.curation.minimize.detector import Detector
    from headwater.records.episodes import Episode
    from headwater.records.examples import Example, Pair, Reply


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

    def shards(self, count: int) -> list[Split]:
        """It is divided by owner, so that what one shard holds depends on no other's people."""
        from headwater.records.shards import shard_of

        rows = self.rows.filter(split=self._name)
        shard = shard_of(rows, self._context.settings.seed, count)
        return [Split(self._context, rows.filter(shard == at), self._name) for at in range(count)]

    @cached_property
    def comparisons(self) -> list[Pair]:
        """The pairs or, where there are none, good replies against bad ones."""
        from headwater.records.examples import contrasts

        return self.pairs or contrasts(self.replies)


_JUDGE = "dissatisfaction.judge"


def judge_identity(context: Context) -> str | None:
    name = context.settings.dissatisfaction.judge
    return name and language_models(context).identity(name, _JUDGE)


class ReplyMinimizer:
    """Puts what a model wrote through the project's own minimizing."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @cached_property
    def detector(self) -> Detector:
        workspace = self._context.workspace
        return detector_for(self._context.settings, workspace.folder, workspace.cache)

    def __call__(self, replies: Sequence[Reply]) -> list[Reply | None]:
        from dataclasses import replace

        from headwater.curation.minimize.stage import rewrite
        from headwater.curation.minimize.texts import COLUMNS

        rows = [
            dict.fromkeys(COLUMNS)
            | {"id": f"{reply.origin.id}#{at}", "kind": "rating", "a": reply.reply}
            for at, reply in enumerate(replies)
        ]
        return [
            None if draft.fault else replace(reply, reply=draft.row["a"])
            for reply, draft in zip(replies, rewrite(rows, self.detector), strict=True)
        ]

    def leaks(self, lessons: Sequence[Example], texts: Sequence[str]) -> list[bool]:
        """Whether each text has a direct identifier that its lesson's prompt did not supply."""
        found = self.detector({f"written#{at}": [text] for at, text in enumerate(texts)})
        leaked = []
        for lesson, text, spans in zip(lessons, texts, found.values(), strict=True):
            given = " ".join(message["content"] for message in lesson.prompt)
            named = (s for s in spans[0] if s.type in DIRECT_TYPES) if spans else ()
            leaked.append(spans is None or any(text[s.start : s.end] not in given for s in named))
        return leaked

    def texts(self, texts: Sequence[str]) -> list[str | None]:
        from headwater.records.examples import Origin, Reply
        from headwater.records.schema import Message, reply_text

        said = [
            Reply(Origin(id="text"), [], [Message(role="assistant", content=own)]) for own in texts
        ]
        return [reply_text(own.reply) if own else None for own in self(said)]


def episodes_of(context: Context, sources: list[str], split: str) -> list[Episode]:
    import polars as pl

    from headwater.records.episodes import ranked_episodes

    rows = context.rows("relabelled").filter(pl.col("source").is_in(sources))
    return ranked_episodes(rows, split, context.settings.seed)
