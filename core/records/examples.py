"""Rows as the models see them: decided pairs, and single replies that are good or bad."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import polars as pl

from headwater.hashing import digest
from headwater.records.schema import Message, Row, opening_prompt

Messages = list[Message]


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a lesson was made from. Whatever is derived from it keeps this."""

    id: str
    opening: str = ""
    voters: tuple[str, ...] = ()  # the id of every row that had a say in it
    tools: str | None = None
    generated: bool = False  # a tuned model wrote the reply
    planted: bool = False  # it is a canary, and comes from no row

    @property
    def owners(self) -> tuple[str, ...]:
        """The rows under which results for it are cached."""
        return () if self.generated else self.voters


@dataclass(frozen=True)
class Pair:
    origin: Origin
    prompt: Messages
    chosen: Messages
    rejected: Messages
    # Where a good and a bad reply to different prompts stand in for a comparison.
    rejected_prompt: Messages | None = None

    @property
    def sides(self) -> list[tuple[Messages, Messages]]:
        return [(self.prompt, self.chosen), (self.rejected_prompt or self.prompt, self.rejected)]


@dataclass(frozen=True)
class Reply:
    origin: Origin
    prompt: Messages
    reply: Messages
    good: bool | None = None  # unless nobody said
    feedback: str | None = None  # the user's next message

    @property
    def sides(self) -> list[tuple[Messages, Messages]]:
        return [(self.prompt, self.reply)]


Example = Pair | Reply
L = TypeVar("L", Pair, Reply, Example)


def as_reply(lesson: Example, text: str) -> Reply:
    """What a model wrote to a lesson's prompt."""
    origin = replace(lesson.origin, generated=True)
    return Reply(origin, lesson.prompt, [Message(role="assistant", content=text)])


def ranked(lessons: Iterable[L], seed: int) -> list[L]:
    """Ordered by content alone, so that a cap takes the same ones on every install."""
    return sorted(lessons, key=lambda lesson: digest([seed, lesson.sides, lesson.origin.tools]))


def ranked_pairs(rows: pl.DataFrame, split: str, seed: int) -> list[Pair]:
    pairs = []
    for origin, row in rows_of(rows.filter(pl.col("label") != 0.5), split, "pair"):
        chosen, rejected = (row["a"], row["b"]) if row["label"] > 0.5 else (row["b"], row["a"])
        pairs.append(Pair(origin, plain(row["prompt"]), plain(chosen), plain(rejected)))
    return ranked(pairs, seed)


def ranked_replies(rows: pl.DataFrame, split: str, seed: int) -> list[Reply]:
    """Each rated reply, and each of the assistant's turns in a chat."""
    replies = [
        Reply(origin, plain(row["prompt"]), plain(row["a"]), _verdict(row["label"]))
        for origin, row in rows_of(rows, split, "rating")
    ]
    for origin, row in rows_of(rows, split, "chat"):
        turns = plain(row["a"])
        asked = next((at for at, turn in enumerate(turns) if turn["role"] == "user"), len(turns))
        for at in range(asked + 1, len(turns)):
            if turns[at]["role"] == "assistant":
                following = [t["content"] for t in turns[at + 1 : at + 2] if t["role"] == "user"]
                # A rating of the whole chat is taken for a rating of its last reply.
                is_last = all(turn["role"] != "assistant" for turn in turns[at + 1 :])
                score = row["a"][at]["score"]
                good = _verdict(row["label"] if score is None and is_last else score)
                replies.append(Reply(origin, turns[:at], [turns[at]], good, *following))
    return ranked(replies, seed)


def contrasts(replies: Iterable[Reply]) -> list[Pair]:
    """Each bad reply against a good one, or else an unrated one, for want of real comparisons."""
    by_verdict: dict[bool | None, list[Reply]] = {True: [], None: [], False: []}
    for reply in replies:
        by_verdict[reply.good].append(reply)
    pairs = []
    for good, bad in zip(by_verdict[True] + by_verdict[None], by_verdict[False], strict=False):
        voters = good.origin.voters + bad.origin.voters
        origin = Origin(id=bad.origin.id, opening=bad.origin.opening, voters=voters)
        pairs.append(Pair(origin, good.prompt, good.reply, bad.reply, bad.prompt))
    return pairs


def rows_of(rows: pl.DataFrame, split: str, kind: str) -> Iterator[tuple[Origin, Row]]:
    for row in rows.filter(kind=kind, split=split).with_columns(opening_prompt()).to_dicts():
        voters = tuple(vote["id"] for vote in row["votes"] or [row])
        yield Origin(id=row["id"], opening=row["opening"], voters=voters, tools=row["tools"]), row


def plain(messages: list[Row]) -> Messages:
    return [
        Message(role=m["role"], content=m["content"])
        if m["tool_calls"] is None
        else Message(role=m["role"], content=m["content"], tool_calls=m["tool_calls"])
        for m in messages
    ]


def _verdict(score: float | None) -> bool | None:
    return None if score is None or score == 0.5 else score > 0.5
