"""Registered models, and the space that old ones take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from headwater.audit.registry import promote, roll_back
from headwater.orchestration.api.base import Base


class Releasing(Base):
    def chat(
        self, model: str | None = None, *, max_tokens: int = 256, temperature: float = 0.0
    ) -> Callable[[Sequence[Mapping[str, str]]], Iterator[str]]:
        """A function from messages to the pieces of a registered policy's reply.

        It is the champion, unless `model` names another version, such as `candidate` or `3`.
        A tainted model is refused.
        """
        from headwater.orchestration.policies import open_chat

        return open_chat(self._context(), str(model or "policy"), max_tokens, temperature)

    def promote(self, model: str = "policy", *, reason: str) -> dict[str, Any]:
        """Make a registered version the champion, whatever the gate said. The reason is recorded.

        `model` is an asset, for its candidate, or a version as for `trace`.
        """
        context = self._context()
        with context.workspace.locked():
            return promote(context, str(model), reason)

    def rollback(self, model: str = "policy", *, reason: str | None = None) -> dict[str, Any]:
        """Restore the previous champion. The gate never promotes the one that it replaces."""
        context = self._context()
        with context.workspace.locked():
            return roll_back(context, model, reason)

    def gc(self, *, keep: int | None = None, dry_run: bool = False) -> dict[str, Any]:
        """Free what is neither current nor behind a registered model.

        With `keep`, registry versions without an alias go too, but for that many of the newest.
        """
        from headwater.audit.collection import collect_garbage

        context = self._context()
        with context.workspace.freeing_space():
            return collect_garbage(context, keep, dry_run)
