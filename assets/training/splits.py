"""Turn relabelled rows into training examples, and minimize the replies that a model writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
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
    def comparisons(self) -> list[Pair]:
        """The preference pairs or, if there are none, good replies paired with bad ones."""
        from headwater.records.examples import contrasts

        return self.pairs or contrasts(self.replies)

    def shards(self, count: int) -> list[Split]:
        """Divide the split by owner, so that no shard's rows depend on another shard's people."""
        from headwater.records.shards import shard_of

        rows = self.rows.filter(split=self._name)
        shard = shard_of(rows, self._context.settings.seed, count)
        return [Split(self._context, rows.filter(shard == n), self._name) for n in range(count)]


def judge_identity(context: Context) -> str | None:
    name = context.settings.dissatisfaction.judge
    return name and language_models(context).identity(name, _JUDGE)


def episodes_of(context: Context, sources: list[str], split: str) -> list[Episode]:
    import polars as pl

    from headwater.records.episodes import ranked_episodes

    rows = context.rows("relabelled").filter(pl.col("source").is_in(sources))
    return ranked_episodes(rows, split, context.settings.seed)


class ReplyMinimizer:
    """Removes personal data from a model's replies, with the project's detector."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @cached_property
    def detector(self) -> Detector:
        workspace = self._context.workspace
        return detector_for(self._context.settings, workspace.folder, workspace.cache)

    def __call__(self, replies: Sequence[Reply]) -> list[Reply | None]:
        """Return each reply minimized, or None where that failed."""
        from headwater.curation.minimize.stage import rewrite
        from headwater.curation.minimize.texts import COLUMNS

        rows = [
            dict.fromkeys(COLUMNS)
            | {"id": f"{reply.origin.id}#{i}", "kind": "rating", "a": reply.reply}
            for i, reply in enumerate(replies)
        ]
        return [
            None if draft.fault else replace(reply, reply=draft.row["a"])
            for reply, draft in zip(replies, rewrite(rows, self.detector), strict=True)
        ]

    def leaks(self, examples: Sequence[Example], texts: Sequence[str]) -> list[bool]:
        """Say whether each text has a direct identifier that its prompt did not supply."""
        detected = self.detector({f"written#{i}": [text] for i, text in enumerate(texts)})
        leaked = []
        for example, text, spans in zip(examples, texts, detected.values(), strict=True):
            prompt = " ".join(message["content"] for message in example.prompt)
            direct = (s for s in spans[0] if s.type in DIRECT_TYPES) if spans else ()
            leaked.append(spans is None or any(text[s.start : s.end] not in prompt for s in direct))
        return leaked

    def texts(self, texts: Sequence[str]) -> list[str | None]:
        from headwater.records.examples import Origin, Reply
        from headwater.records.schema import Message, reply_text

        messages = [Message(role="assistant", content=text) for text in texts]
        replies = self([Reply(Origin(id="text"), [], [message]) for message in messages])
        return [reply_text(reply.reply) if reply else None for reply in replies]
