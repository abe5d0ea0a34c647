"""The two kinds of layout, and the constructors of the records that they make."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from headwater.curation.intake.conversations.messages import (
    as_message,
    parse_messages,
    parse_prompt,
)
from headwater.curation.intake.labels import Labels
from headwater.curation.intake.rows import (
    Fields,
    MappedRow,
    UnreadableError,
    find_field,
    first,
    is_blank,
)
from headwater.curation.intake.values import decode
from headwater.curation.intake.vocabulary import HISTORY, MESSAGES, PROMPT, SYSTEM
from headwater.records.schema import Message, Row

Line = tuple[int, MappedRow]


@dataclass(frozen=True)
class Layout:
    """A layout that reads each row by itself. `fits` also gets a table's header, with no values.

    `reads` has the names in a source's `fields` that it uses, with spaces between them.
    """

    name: str
    reads: str
    fits: Callable[[Fields], Any]
    read: Callable[[Fields, Labels], list[Row]]


@dataclass(frozen=True)
class GroupedLayout:
    """A layout that reads the rows of one conversation together. Each result names its line."""

    name: str
    reads: str
    fits: Callable[[Fields], Any]
    group_by: tuple[str, ...]
    read: Callable[[list[Line], Labels], Iterator[tuple[int, Row | UnreadableError]]]


def has(row: Fields, *required: str | Sequence[str]) -> bool:
    """Whether the row has each required field. Of a tuple of synonyms, one is enough."""
    return all(
        names in row if isinstance(names, str) else not row.keys().isdisjoint(names)
        for names in required
    )


def record(kind: str, prompt: list[Message], a: list[Message], **extra: Any) -> Row:
    turns = prompt + a if kind == "chat" else prompt
    if not any(turn["role"] == "user" and turn["content"] for turn in turns):
        raise UnreadableError("no_prompt")
    return {"kind": kind, "prompt": prompt, "a": a, "b": [], "label": None} | extra


def pair(
    prompt: list[Message], a: list[Message], b: list[Message], label: float = 1.0, **extra: Any
) -> Row:
    """Make a pair. Turns that both sides start with go to the prompt, but each side keeps one."""
    split = 0
    while split < min(len(a), len(b)) - 1 and a[split] == b[split]:
        split += 1
    return record(
        "pair", continued(prompt, a[:split]), a[split:], b=b[split:], label=label, **extra
    )


def continued(prompt: list[Message], turns: list[Message]) -> list[Message]:
    """Append turns to a prompt. Many files repeat the prompt at the start of those turns."""
    system = [message for message in prompt[:1] if message["role"] == "system"]
    rest, said = prompt[len(system) :], [m for m in turns if m["role"] != "system"]
    if turns and (said[: len(rest)] == rest or (len(rest) == 1 and rest[0] in turns)):
        return turns if turns[0]["role"] == "system" else system + turns
    return prompt + turns


def interleave(questions: list[Any], replies: list[Any]) -> list[Message]:
    """Make a conversation from a list of the user's turns and a list of the replies."""
    if not 0 <= len(questions) - len(replies) <= 1:
        raise UnreadableError("lists_differ_in_length")
    messages = []
    for question, reply in zip(questions, replies, strict=False):
        messages += [as_message("user", question), as_message("assistant", reply)]
    return messages


def with_system(row: Fields, messages: list[Message]) -> list[Message]:
    """Put a row's system prompt ahead of its messages, unless they start with it already."""
    if is_blank(system := first(row, *SYSTEM)) or not system:
        return messages
    blocks = decode(system)  # a list of them, if it came from a table's cell
    system = blocks if isinstance(blocks, list) and all(type(b) is dict for b in blocks) else system
    texts = (message["content"] for message in parse_messages(system, "system"))
    opening = as_message("system", "\n".join(texts))
    return messages if messages[:1] == [opening] else [opening, *messages]


def prompt_of(row: Fields) -> list[Message]:
    """Return a row's prompt, with any system message, earlier turns, and Alpaca's input."""
    name = find_field(row, PROMPT)
    if name is None or is_blank(row[name]):
        return with_system(row, [])
    turns = parse_prompt(row[name])
    if name == "instruction" and not is_blank(row.get("input")) and len(turns) == 1:
        task_input = as_message("user", row["input"])["content"]
        turns = [as_message("user", f"{turns[0]['content']}\n\n{task_input}")]
    if not is_blank(history := decode(first(row, *HISTORY))):
        if not isinstance(history, list):
            raise UnreadableError("not_a_list")
        turns = parse_messages(history, "user") + turns
    return with_system(row, turns)


def context_of(row: Fields) -> list[Message]:
    """Return what a row's replies answer: its prompt, or else its messages."""
    if is_blank(first(row, *PROMPT)) and not is_blank(messages := first(row, *MESSAGES)):
        return with_system(row, parse_messages(decode(messages), "user"))
    return prompt_of(row)
