"""The two kinds of layout, and the constructors of the records that they make."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from headwater.curation.intake.messages import as_message, parse_prompt
from headwater.curation.intake.rows import Fields, UnreadableError, find_field, first, is_blank
from headwater.curation.intake.values import Scale, as_list
from headwater.records.schema import Message, Row

MAX_REPLIES = 32  # to one prompt, since every two of them make a pair

PROMPT = ("prompt", "instruction", "question", "query", "user_message", "user_input", "input")
REPLY = ("completion", "response", "reply", "answer", "output", "assistant_message")
MESSAGES = ("messages", "conversations", "conversation", "chat", "dialogue")

Line = tuple[int, Fields]


@dataclass(frozen=True)
class Layout:
    """A layout that reads each row by itself. `fits` also gets a table's header, with no values."""

    name: str
    fits: Callable[[Fields], Any]
    read: Callable[[Fields, Scale], list[Row]]


@dataclass(frozen=True)
class GroupedLayout:
    """A layout that reads the rows of one conversation together. Each result names its line."""

    name: str
    fits: Callable[[Fields], Any]
    group_by: tuple[str, ...]
    read: Callable[[list[Line], Scale], Iterator[tuple[int, Row | UnreadableError]]]


def has(row: Fields, *required: str | Sequence[str]) -> bool:
    """Whether the row has each required field. Of a tuple of synonyms, one is enough."""
    return all(find_field(row, [names] if isinstance(names, str) else names) for names in required)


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
    shared = a[:split]
    # Some files give the prompt and also repeat it at the start of both conversations.
    is_repeated = shared[: len(prompt)] == prompt or (len(prompt) == 1 and prompt[0] in shared)
    prompt = shared if is_repeated else prompt + shared
    return record("pair", prompt, a[split:], b=b[split:], label=label, **extra)


def interleave(questions: list[Any], replies: list[Any]) -> list[Message]:
    """Make a conversation from a list of the user's turns and a list of the replies."""
    if not 0 <= len(questions) - len(replies) <= 1:
        raise UnreadableError("lists_differ_in_length")
    messages = []
    for question, reply in zip(questions, replies, strict=False):
        messages += [as_message("user", question), as_message("assistant", reply)]
    return messages


def system_of(row: Fields) -> list[Message]:
    system = first(row, "system", "system_prompt")
    return [] if is_blank(system) else [as_message("system", system)]


def prompt_of(row: Fields) -> list[Message]:
    """Return a row's prompt, with any system message, and Alpaca's history and input."""
    name, history = find_field(row, PROMPT), []
    if name is None or is_blank(row[name]):
        return []
    turns = parse_prompt(row[name])
    if name == "instruction" and not is_blank(row.get("input")) and len(turns) == 1:
        task_input = as_message("user", row["input"])["content"]
        turns = [as_message("user", f"{turns[0]['content']}\n\n{task_input}")]
    for exchange in [] if is_blank(row.get("history")) else as_list(row["history"]):
        if not (isinstance(exchange, list | tuple) and len(exchange) == 2):
            raise UnreadableError("not_text_or_messages")
        history += [as_message("user", exchange[0]), as_message("assistant", exchange[1])]
    return system_of(row) + history + turns
