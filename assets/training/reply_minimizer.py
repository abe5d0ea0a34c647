"""Remove personal data from the replies that a model writes, before they are stored or learned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from headwater.assets.data.minimizing import detector_for, surrogate_key
from headwater.settings.minimize import DIRECT_TYPES
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from headwater.curation.minimize.detector import Detector
    from headwater.records.examples import Example, Reply


class ReplyMinimizer:
    """Removes personal data from a model's replies, with the project's detector."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @cached_property
    def detector(self) -> Detector:
        workspace = self._context.workspace
        return detector_for(self._context.settings, workspace.folder, workspace.cache)

    def __call__(self, replies: Sequence[Reply]) -> list[Reply | None]:
        """Return each reply minimized, or None where that failed.

        What it repeats from its prompt stays, since that is minimized already.
        """
        from headwater.curation.minimize.spans import pieces_of
        from headwater.curation.minimize.stage import rewrite
        from headwater.curation.minimize.texts import COLUMNS
        from headwater.records.schema import prompt_text

        rows = [
            dict.fromkeys(COLUMNS)
            | {"id": f"{reply.origin.id}#{i}", "kind": "rating", "a": reply.reply}
            | {"cleared": pieces_of(prompt_text(reply.prompt))}
            for i, reply in enumerate(replies)
        ]
        drafts = rewrite(rows, self.detector, key=surrogate_key(self._context))
        return [
            None if draft.fault else replace(reply, reply=draft.row["a"])
            for reply, draft in zip(replies, drafts, strict=True)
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
