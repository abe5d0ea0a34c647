"""Put turns in order, and follow a tree of regenerated turns along the branch that was kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any, TypeVar

from headwater.curation.intake.conversations.envelopes import role_of
from headwater.curation.intake.rows import Fields, first, folded, identifiers, is_blank
from headwater.curation.intake.values import is_true, parse_number
from headwater.curation.intake.vocabulary import MESSAGE_ID, PARENT_ID, TURN

Turn = TypeVar("Turn", bound=Fields)

_LEFT_OUT = ("hidden", "deleted", "is_deleted", "deleted_at")


@dataclass(frozen=True)
class Tree:
    """A conversation's turns. In a plain list, each turn's parent is the one before it."""

    turns: list[Fields]
    parents: list[int | None]

    @classmethod
    def of(cls, turns: Sequence[Fields], has_leaf: bool = False) -> "Tree":
        """Link turns by their ids, or by nesting. `has_leaf` says that the file has a real tree."""
        flat = list(_flatten(turns))
        previous = [index - 1 if index else None for index in range(len(flat))]
        if all(turn.keys().isdisjoint(PARENT_ID) for turn in flat):
            return cls(flat, previous)
        position = {id_of(turn, *MESSAGE_ID): index for index, turn in enumerate(flat)}
        links = [id_of(turn, *PARENT_ID) for turn in flat]
        parents = [position.get(link) if link else None for link in links]
        if all(parent is None for parent in parents):
            return cls(flat, previous)
        questions = [index for index, turn in enumerate(flat) if role_of(turn) == "user"]
        if not has_leaf and not any(links[index] for index in questions):
            for index in questions:  # many tables link only a reply to its question
                parents[index] = previous[index]
        return cls(flat, parents)

    def find(self, message_id: Any) -> int | None:
        wanted = identifiers(message_id)
        return next(
            (i for i, t in enumerate(self.turns) if [id_of(t, *MESSAGE_ID)] == wanted), None
        )

    def path(self, leaf: int | None = None) -> list[int]:
        """List the turns from the root to `leaf`, by default the last that has no child."""
        if leaf is None:
            live = {index for index, turn in enumerate(self.turns) if not _is_deleted(turn)}
            leaves = set(range(len(self.turns))) - set(self.parents)
            leaf = max(leaves & live or leaves, default=None)
        path: dict[int, None] = {}
        while leaf is not None and leaf not in path:
            path[leaf] = None
            leaf = self.parents[leaf]
        return list(reversed(path))

    def abandoned(self, path: Sequence[int]) -> list[int]:
        """List the replies that are not on a path."""
        off_path = sorted(set(range(len(self.turns))) - set(path))
        return [index for index in off_path if role_of(self.turns[index]) == "assistant"]

    def thread(self, path: Sequence[int]) -> list[Fields]:
        """Return a path's turns, without hidden ones, deleted ones and the replies to those."""
        kept, is_orphaned = [], False
        if all(turn.keys().isdisjoint(_LEFT_OUT) for turn in self.turns):
            return [self.turns[index] for index in path]
        for turn in (self.turns[index] for index in path):
            if role_of(turn) == "user":
                is_orphaned = _is_deleted(turn)
            if not (is_orphaned or _is_deleted(turn) or is_true(turn.get("hidden"))):
                kept.append(turn)
        return kept


def id_of(turn: Fields, *names: str) -> str | None:
    value = first(turn, *names)
    return None if isinstance(value, dict | list) else next(iter(identifiers(value)), None)


def in_order(rows: Sequence[Turn], times: Sequence[datetime | None]) -> list[Turn]:
    """Sort a table's rows by turn number, then by time, and then as the file has them."""
    has_times = all(times)
    ids = [id_of(row, *MESSAGE_ID) or "" for row in rows]
    has_serials = all(map(str.isdecimal, ids))
    keyed = [
        ((parse_number(first(row, *TURN)) or 0, has_times and time, has_serials and int(id_)), row)
        for row, time, id_ in zip(rows, times, ids, strict=True)
    ]
    if keyed[0][0] > keyed[-1][0]:  # the newest is first, so ties are backwards too
        keyed.reverse()
    keyed.sort(key=lambda pair: pair[0])
    ordered: list[Turn] = []
    for _, group in groupby(keyed, key=lambda pair: pair[0]):
        tied = [row for _, row in group]
        is_swapped = [role_of(row) for row in tied] == ["assistant", "user"]
        follows_a_question = ordered and role_of(ordered[-1]) == "user"
        ordered += tied[::-1] if is_swapped and not follows_a_question else tied
    return ordered


def _flatten(turns: Sequence[Fields], parent: str | None = None) -> Iterator[Fields]:
    """Yield turns and those nested in their `children`, each linked to its parent."""
    for number, turn in enumerate(turns):
        nested = turn.get("children")
        children = (
            [folded(c) for c in nested if isinstance(c, dict)] if type(nested) is list else []
        )
        if children or parent:
            turn_id = id_of(turn, *MESSAGE_ID) or f"{parent}.{number}"
            turn = turn | {"message_id": turn_id, "parent_message_id": parent or "root"}
        yield turn
        yield from _flatten(children, turn["message_id"]) if children else ()


def _is_deleted(turn: Fields) -> bool:
    is_flagged = any(is_true(turn[name]) for name in ("deleted", "is_deleted") if name in turn)
    return is_flagged or not is_blank(turn.get("deleted_at"))
