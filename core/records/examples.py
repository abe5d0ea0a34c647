"""Rows as the models see them: decided pairs, and single replies that are good or bad."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar, cast

import polars as pl

from headwater.hashing import digest
from headwater.records.schema import Message, Row, opening_prompt

Messages = list[Message]


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The rows that an example was made from. Whatever is derived from the example keeps this."""

    id: str
    opening: str = ""
    voters: tuple[str, ...] = ()  # the id of every row whose vote went into it
    tools: str | None = None
    source: str = ""
    segment: str | None = None
    time: datetime | None = None
    generated: bool = False  # a tuned model wrote the reply
    planted: bool = False  # it is a canary, and comes from no row

    @property
    def owners(self) -> tuple[str, ...]:
        """The ids of the rows under which results for the example are cached."""
        return () if self.generated else self.voters


@dataclass(frozen=True)
class Pair:
    origin: Origin
    prompt: Messages
    chosen: Messages
    rejected: Messages
    rejected_prompt: Messages | None = None  # if it differs, as between two episodes of one task

    @property
    def sides(self) -> list[tuple[Messages, Messages]]:
        return [(self.prompt, self.chosen), (self.rejected_prompt or self.prompt, self.rejected)]


@dataclass(frozen=True)
class Reply:
    origin: Origin
    prompt: Messages
    reply: Messages
    good: bool | None = None  # None if it is unrated
    feedback: str | None = None  # the user's next message

    @property
    def sides(self) -> list[tuple[Messages, Messages]]:
        return [(self.prompt, self.reply)]


Example = Pair | Reply
L = TypeVar("L", Pair, Reply, Example)


def as_reply(example: Example, message: Message) -> Reply:
    """Wrap the message that a model generated for an example's prompt."""
    return Reply(replace(example.origin, generated=True), example.prompt, [message])


def _shuffled(examples: Iterable[L], seed: int) -> list[L]:
    """Order examples by a seeded hash of their content, so every install caps them alike."""
    return sorted(examples, key=lambda example: digest([seed, example.sides, example.origin.tools]))


def ranked_pairs(rows: pl.DataFrame, split: str, seed: int) -> list[Pair]:
    """Return a split's pairs that have a winner, in a reproducible shuffled order."""
    pairs = []
    for origin, row in rows_with_origins(rows.filter(pl.col("label") != 0.5), split, "pair"):
        chosen, rejected = (row["a"], row["b"]) if row["label"] > 0.5 else (row["b"], row["a"])
        pairs.append(Pair(origin, *map(to_messages, (row["prompt"], chosen, rejected))))
    return _shuffled(pairs, seed)


def ranked_replies(rows: pl.DataFrame, split: str, seed: int) -> list[Reply]:
    """Return a split's rated replies, episodes and chats' assistant turns, in shuffled order."""
    replies = [
        Reply(origin, to_messages(row["prompt"]), to_messages(row["a"]), _is_good(row["label"]))
        for kind in ("rating", "episode")
        for origin, row in rows_with_origins(rows, split, kind)
    ]
    for origin, row in rows_with_origins(rows, split, "chat"):
        turns = to_messages(row["a"])
        roles = [turn["role"] for turn in turns]
        for index, turn in enumerate(turns):
            if turn["role"] == "assistant" and "user" in roles[:index] and turn.get("weight") != 0:
                later_roles, score = roles[index + 1 :], row["a"][index]["score"]
                if score is None and "assistant" not in later_roles:
                    score = row["label"]  # a rating of the whole chat counts for its last reply
                feedback = turns[index + 1]["content"] if later_roles[:1] == ["user"] else None
                replies.append(Reply(origin, turns[:index], [turn], _is_good(score), feedback))
    return _shuffled(replies, seed)


def rows_with_origins(rows: pl.DataFrame, split: str, kind: str) -> Iterator[tuple[Origin, Row]]:
    for row in rows.filter(kind=kind, split=split).with_columns(opening_prompt()).to_dicts():
        voters = tuple(vote["id"] for vote in row["votes"] or [row])
        facts = {
            name: row[name] for name in ("id", "opening", "tools", "source", "segment", "time")
        }
        yield Origin(voters=voters, **facts), row


def to_messages(messages: list[Row]) -> Messages:
    """Convert stored turns to messages, without their scores or null fields."""
    turns = ({k: v for k, v in m.items() if v is not None and k != "score"} for m in messages)
    return [cast(Message, turn) for turn in turns]


def _is_good(score: float | None) -> bool | None:
    return None if score is None or score == 0.5 else score > 0.5
