"""Find the votes in a field of feedback: a bare value, an object, or a list of either."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from headwater.curation.intake.rows import (
    UnreadableError,
    first,
    fold,
    folded,
    identifiers,
    is_blank,
)
from headwater.curation.intake.values import decode, parse_time
from headwater.curation.intake.vocabulary import FEEDBACK, STARS, THUMBS, TIME, UPDATED

_PLAIN_VALUE = ("value", "selected", "payload", "emoji")
_VALUE = (*STARS, *THUMBS, *_PLAIN_VALUE, *FEEDBACK)  # within an object of feedback
_NAME = ("name", "key")
_VOTER = ("voter", "annotator", "user_id", "userid", "user")


class Vote(NamedTuple):
    """One answer in a row's feedback."""

    value: Any
    field: str  # the name of its question or score, or else of the field that holds it
    is_named: bool = False
    voter: str | None = None


def has_votes(value: Any) -> bool:
    return any(votes_in(value, "feedback"))


def votes_in(value: Any, name: str, is_named: bool = False, voter: Any = None) -> Iterator[Vote]:
    """Yield the votes in a value, an object of feedback, or a list of either, oldest first."""
    value = _as_ranking(decode(value))
    is_one_answer = isinstance(voter, str | int) and isinstance(value, list) and len(value) > 1
    if is_one_answer and all(isinstance(choice, str) for choice in value):
        yield Vote(value, name, is_named, str(voter))
    elif isinstance(value, list):
        voters = voter if isinstance(voter, list) and len(voter) == len(value) else None
        for index in sorted(range(len(value)), key=lambda index: _time_of(value[index])):
            yield from votes_in(value[index], name, is_named, voters[index] if voters else voter)
    elif isinstance(value, dict):
        fields = folded(value)
        if isinstance(question := first(fields, *_NAME), str) and question:
            name, is_named = fold(question), True
        voter = first(fields, *_VOTER) or voter
        if inner := next((n for n in _VALUE if not is_blank(fields.get(n))), None):
            name = name if is_named or inner in _PLAIN_VALUE else inner
            yield from votes_in(fields[inner], name, is_named, voter)
    elif not is_blank(value):
        ids = [] if isinstance(voter, dict | list) else identifiers(voter)
        yield Vote(value, name, is_named, next(iter(ids), None))


def _as_ranking(value: Any) -> Any:
    """Turn Argilla's ranks into a list of the options, best first. Leave other values alone."""
    ranked = value
    if isinstance(value, dict) and all(isinstance(value.get(n), list) for n in ("rank", "value")):
        ranked = [
            {"rank": r, "value": v} for r, v in zip(value["rank"], value["value"], strict=False)
        ]
    if not (isinstance(ranked, list) and len(ranked) > 1):
        return value
    if not all(
        isinstance(option, dict) and isinstance(option.get("rank"), int) for option in ranked
    ):
        return value
    ranked = sorted(ranked, key=lambda option: option["rank"])
    return "tie" if ranked[0]["rank"] == ranked[1]["rank"] else [o.get("value") for o in ranked]


def _time_of(vote: Any) -> datetime:
    with suppress(UnreadableError):
        if isinstance(vote, dict) and (time := parse_time(first(folded(vote), *UPDATED, *TIME))):
            return time
    return datetime.min  # noqa: DTZ901
