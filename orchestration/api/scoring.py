"""The two scorers that need someone else: a person who chooses, and a site that joins."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from headwater.assets.graph import graph_for, require_known
from headwater.errors import InputError
from headwater.orchestration.api.base import Base
from headwater.steps.freshness import require_sound

Item = Mapping[str, Any]


class Scoring(Base):
    def choose(
        self,
        ask: Callable[[Item, Item], str],
        *,
        questions: int = 25,
        top: int = 5,
        overrides: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Learn a person's utility over `elicitation.items`, and return the best of them.

        `ask` is given two items, and returns `"a"`, `"b"`, `"skip"` or `"quit"`. Each answer is
        saved at once, and a later call goes on from them all.
        """
        context = self._context(overrides)
        graph = graph_for(context.settings)
        graph[require_known(graph, "elicitation")].prepare(context)
        from headwater.assets.scorers.choosing import Session

        assert context.settings.elicitation is not None
        session = Session(context, context.settings.elicitation)
        goal = session.answered + questions
        while session.answered < goal and (pair := session.question()):
            if (said := ask(*map(session.items.shown, pair))) == "quit":
                break
            if said not in ("a", "b", "skip"):
                raise InputError("An answer is one of a, b, skip and quit.")
            first, second = pair if said == "a" else pair[::-1]
            (session.skip if said == "skip" else session.answer)(first, second)
        return {
            "answers": session.answered,
            "best": session.best(top),
            "leanings": dict(session.leanings()),
        }

    def site(self, name: str, *, server: str | None = None) -> dict[str, Any]:
        """Take part in a federated run as this site, with the rows that these settings give it."""
        from headwater.assets.scorers.sites import take_part

        context = self._context({"federated_reward.address": server} if server else None)
        graph = graph_for(context.settings)
        inputs = graph[require_known(graph, "federated_reward")].inputs
        require_sound(graph, context, inputs, "take part")
        return take_part(context, name)
