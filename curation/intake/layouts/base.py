"""What a layout is, and the records that layouts make."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from headwater.curation.intake.messages import Scale, parse_prompt, say, split_shared
from headwater.curation.intake.rows import Fields, UnreadableError, first, is_blank, named
from headwater.curation.intake.values import as_list
from headwater.records.schema import Message, Row

MAX_REPLIES = 32  # to one prompt, since every two of them make a pair

PROMPT = ("prompt", "instruction", "question", "query", "user_message", "user_input", "input")
REPLY = ("completion", "response", "reply", "answer", "output", "assistant_message")
MESSAGES = ("messages", "conversations", "conversation", "chat", "dialogue")

Line = tuple[int, Fields]


@dataclass(frozen=True)
class Layout:
    """Reads each row by itself. `fits` also recognises a table's header, with every value None."""

    name: str
    fits: Callable[[Fields], Any]
    read: Callable[[Fields, Scale], list[Row]]


@dataclass(frozen=True)
class GroupedLayout:
    """Reads the rows of one conversation together. Each result names its line."""

    name: str
    fits: Callable[[Fields], Any]
    group_by: tuple[str, ...]
    read: Callable[[list[Line], Scale], Iterator[tuple[int, Row | UnreadableError]]]


def has(row: Fields, *choices: str | Sequence[str]) -> bool:
    """The row has each field, or one field from each group."""
    return all(named(row, [c] if isinstance(c, str) else c) for c in choices)


def record(kind: str, prompt: list[Message], a: list[Message], **more: Any) -> Row:
    asked = prompt + a if kind == "chat" else prompt
    if not any(turn["role"] == "user" and turn["content"] for turn in asked):
        raise UnreadableError("no_prompt")
    return {"kind": kind, "prompt": prompt, "a": a, "b": [], "label": None} | more


def pair(
    prompt: list[Message], a: list[Message], b: list[Message], label: float = 1.0, **more: Any
) -> Row:
    shared, a, b = split_shared(a, b)
    # Some files give the prompt and also repeat it at the start of both conversations.
    repeated = shared[: len(prompt)] == prompt or (len(prompt) == 1 and prompt[0] in shared)
    return record("pair", shared if repeated else prompt + shared, a, b=b, label=label, **more)


def ranked_pairs(
    prompt: list[Message], replies: Sequence[tuple[list[Message], float | None, Any]]
) -> list[Row]:
    """Every two of (reply, score, model). A higher score wins, and equal scores tie."""
    if len(replies) > MAX_REPLIES:
        raise UnreadableError("too_many_replies")
    scored = [(reply, score, model) for reply, score, model in replies if score is not None]
    if len(scored) < 2:
        raise UnreadableError("fewer_than_two_scored_replies")
    return [
        pair(prompt, a, b, 0.5 if x == y else float(x > y), model_a=model_a, model_b=model_b)
        for (a, x, model_a), (b, y, model_b) in combinations(scored, 2)
    ]


def system_of(row: Fields) -> list[Message]:
    system = first(row, "system", "system_prompt")
    return [] if is_blank(system) else [say("system", system)]


def prompt_of(row: Fields) -> list[Message]:
    """The prompt, with any system message, Alpaca's history and Alpaca's input."""
    name, history = named(row, PROMPT), []
    if name is None or is_blank(row[name]):
        return []
    turns = parse_prompt(row[name])
    if name == "instruction" and not is_blank(row.get("input")) and len(turns) == 1:
        turns = [say("user", f"{turns[0]['content']}\n\n{say('user', row['input'])['content']}")]
    for exchange in [] if is_blank(row.get("history")) else as_list(row["history"]):
        if not (isinstance(exchange, list | tuple) and len(exchange) == 2):
            raise UnreadableError("not_text_or_messages")
        history += [say("user", exchange[0]), say("assistant", exchange[1])]
    return system_of(row) + history + turns
