"""Episodes as the policies see them: a task, actions with what each led to, and a reward."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import polars as pl

from headwater.hashing import digest
from headwater.records.examples import Messages, Origin, plain, rows_of
from headwater.records.schema import Message, question_text, reply_text


class Turn(NamedTuple):
    action: str
    observation: str
    reward: float | None = None


@dataclass(frozen=True)
class Episode:
    origin: Origin
    prompt: Messages
    turns: tuple[Turn, ...]
    reward: float | None
    segment: str | None = None

    @property
    def task(self) -> str:
        return question_text(self.prompt)


def ranked_episodes(rows: pl.DataFrame, split: str, seed: int) -> list[Episode]:
    episodes = [
        Episode(origin, plain(row["prompt"]), _turns(row["a"]), row["label"], row["segment"])
        for origin, row in rows_of(rows, split, "episode")
    ]
    return sorted(episodes, key=lambda own: digest([seed, own.prompt, own.turns, own.reward]))


def as_messages(turns: Sequence[Turn]) -> Messages:
    """Observations are the user's, since many chat templates know no other role."""
    return [
        Message(role=role, content=text)
        for turn in turns
        for role, text in (("assistant", turn.action), ("user", turn.observation))
    ]


def _turns(messages: Messages) -> tuple[Turn, ...]:
    """A tool call becomes text. Messages that follow each other on one side are joined."""
    sides = [list(own) for _, own in groupby(messages, lambda own: own["role"] == "assistant")]
    return tuple(
        Turn(reply_text(acted), "\n".join(own["content"] for own in seen), acted[-1].get("score"))
        for acted, seen in zip(sides[::2], [*sides[1::2], []], strict=False)
    )
