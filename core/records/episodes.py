"""Episodes as the policies see them: a task, actions with what each led to, and a reward."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, groupby
from typing import NamedTuple

import polars as pl

from headwater.hashing import digest
from headwater.records.examples import Messages, Origin, rows_with_origins, to_messages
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
    """Return a split's episodes, shuffled by a hash of their content and the seed."""
    episodes = [
        Episode(origin, to_messages(row["prompt"]), _turns(row["a"]), row["label"], row["segment"])
        for origin, row in rows_with_origins(rows, split, "episode")
    ]
    return sorted(episodes, key=lambda ep: digest([seed, ep.prompt, ep.turns, ep.reward]))


def as_messages(turns: Sequence[Turn]) -> Messages:
    """Write turns as a chat. Observations take the role `user`, which every template knows."""
    texts = (text for turn in turns for text in (turn.action, turn.observation))
    roles = cycle(["assistant", "user"])
    return [Message(role=next(roles), content=text) for text in texts]


def _turns(messages: Messages) -> tuple[Turn, ...]:
    """Pair each run of the assistant's messages, tool calls as text, with the run that follows."""
    runs = [list(run) for _, run in groupby(messages, lambda m: m["role"] == "assistant")]
    return tuple(
        Turn(reply_text(action), "\n".join(m["content"] for m in observed), action[-1].get("score"))
        for action, observed in zip(runs[::2], [*runs[1::2], []], strict=False)
    )
