"""Turn text, transcripts and any provider's turns into Headwater's messages."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from headwater.curation.intake.conversations.envelopes import role_of, turns_in
from headwater.curation.intake.conversations.parts import (
    Part,
    as_call,
    as_json,
    call_id_of,
    kind_of,
    parts_of,
    result_text,
    text_of,
)
from headwater.curation.intake.labels import Labels
from headwater.curation.intake.rows import Fields, UnreadableError, first
from headwater.curation.intake.values import decode, is_false, is_true
from headwater.curation.intake.vocabulary import CONTENT, ROLE
from headwater.records.schema import Message

_CALLS = ("tool_calls", "function_call")
_REASONING = ("reasoning_content", "reasoning", "thinking")
# A reply is context, and never a target, if one of the first is false or one of the second true.
_TRAINS = ("weight", "loss_weight", "loss", "train", "training", "step_loss_mask")
_FAILED = ("error", "unfinished")

_OPENS_TRANSCRIPT = re.compile(r"\s*Human:")
_TURN = re.compile(r"(?:\A|\r?\n\r?\n)(Human|Assistant):")


def is_transcript(value: Any) -> bool:
    return isinstance(value, str) and _OPENS_TRANSCRIPT.match(value) is not None


def parse_transcript(transcript: str) -> list[Message]:
    """Split `Human: ... Assistant: ...` at its markers."""
    _, *parts = _TURN.split(transcript.lstrip())
    turns = zip(parts[::2], parts[1::2], strict=True)
    return [as_message("user" if who == "Human" else "assistant", text) for who, text in turns]


def parse_prompt(value: Any) -> list[Message]:
    """Parse text, messages, or a transcript that ends with `Assistant:`."""
    if not (is_transcript(value) and value.rstrip().endswith("Assistant:")):
        return parse_messages(value, "user")
    turns = parse_transcript(value)
    return turns if turns[-1]["content"] else turns[:-1]


def parse_messages(
    value: Any, role: str = "assistant", labels: Labels | None = None
) -> list[Message]:
    """Parse any value that holds messages. Bare text is one message in the given role."""
    if value is None:
        raise UnreadableError("missing_field")
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{", "<", '"')):
        return [as_message(role, value)]
    return parse_turns(turns_in(value, role), labels)


def as_message(role: str, content: Any) -> Message:
    return Message(role=role, content=_tidy(content if type(content) is str else text_of(content)))


def parse_turns(turns: Iterable[Fields], labels: Labels | None = None) -> list[Message]:
    """Parse turns into messages. With `labels`, each reply gets any rating that its turn has."""
    messages: list[Message] = []
    for turn in turns:
        if len(turn) == 2 and _is_plain(turn) and not (messages and _only_reasons(messages[-1])):
            messages.append(as_message(turn["role"], turn["content"]))  # as most are
            continue
        # An item of OpenAI's Responses API is a part that stands alone, without a role.
        is_item = turn.keys().isdisjoint(ROLE) and kind_of(turn) in ("reasoning", "call", "result")
        if not (role := "assistant" if is_item else role_of(turn)):
            has_content = not turn.keys().isdisjoint(CONTENT + _CALLS)
            raise UnreadableError("unknown_role" if has_content else "not_text_or_messages")
        last = messages[-1] if messages else None
        continues = last and last["role"] == role and (is_item or _only_reasons(last))
        written = [messages.pop()] if continues else []
        for part in parts_of(turn) if is_item else _parts(turn, role):
            _add(written, role, part)
        if role == "assistant":
            _mark([message for message in written if message["role"] == role], turn, labels)
        messages += written
    return messages


def _is_plain(turn: Fields) -> bool:
    is_text = type(text := turn.get("content")) is str and "<details" not in text
    return is_text and turn.get("role") in ("system", "user", "assistant")


def _parts(turn: Fields, role: str) -> Iterator[Part]:
    """Yield the parts of a turn, whether they are in its content or in fields beside it."""
    if turn.keys().isdisjoint((*CONTENT, *_CALLS, "output")):
        raise UnreadableError("not_text_or_messages")
    filled = (turn[name] for name in (*CONTENT, "output") if turn.get(name) not in (None, "", []))
    content, calls = next(filled, ""), first(turn, *_CALLS)
    if str(first(turn, *ROLE)).strip().lower().endswith("_call"):  # as ShareGPT has it
        calls, content = content, ""
        if isinstance(calls, str) and calls.endswith("</tool_call>"):  # with text before it
            content, _, calls = calls.removesuffix("</tool_call>").rpartition("<tool_call>")
    if role == "tool" and not _holds_results(content):
        yield Part("result", result_text(content), call_id_of(turn, "tool_call_id", "call_id"))
        return
    if isinstance(reasoning := first(turn, *_REASONING), str) and role == "assistant":
        yield Part("reasoning", reasoning)
    parts = list(parts_of(content))
    yield from parts
    # LangChain repeats Anthropic's calls, which are already among the parts.
    if (calls := decode(calls)) and all(part.kind != "call" for part in parts):
        yield from (
            Part("call", as_call(c)) for c in (calls if isinstance(calls, list) else [calls])
        )


def _holds_results(content: Any) -> bool:
    blocks = content if isinstance(content, list) else []
    return any(isinstance(block, dict) and kind_of(block) == "result" for block in blocks)


def _add(messages: list[Message], role: str, part: Part) -> None:
    """Add a part to the last message. A tool's result is a message of its own."""
    if part.kind == "result":
        messages.append(Message(role="tool", content=_tidy(part.value)))
        if part.call_id:
            messages[-1]["tool_call_id"] = part.call_id
        return
    if not messages or messages[-1]["role"] != role:
        if messages and part.kind == "text" and not part.value.strip():
            return
        messages.append(Message(role=role, content=""))
    message = messages[-1]
    if part.kind == "call":
        message["tool_calls"] = as_json([*decode(message.get("tool_calls") or "[]"), part.value])
    elif part.kind == "text":
        message["content"] = _tidy(f"{message['content']}\n{part.value}")
    elif reasoning := _tidy(f"{message.get('reasoning_content') or ''}\n{part.value}"):
        message["reasoning_content"] = reasoning


def _only_reasons(message: Message) -> bool:
    return message["role"] == "assistant" and not (message["content"] or message.get("tool_calls"))


def _mark(replies: list[Message], turn: Fields, labels: Labels | None) -> None:
    """Give a turn's replies its weight, and the last of them its rating."""
    is_masked = any(is_false(turn[name]) for name in _TRAINS if name in turn)
    if is_masked or any(is_true(turn[name]) for name in _FAILED if name in turn):
        for reply in replies:
            reply["weight"] = 0.0
    score = labels.of_turn(turn) if labels and replies else None
    # A reply that was rated badly and edited is no longer the bad one.
    if score is not None and (score >= 0.5 or not turn.get("original_content")):
        replies[-1]["score"] = score


def _tidy(text: str) -> str:
    return (re.sub(r"\r+\n?", "\n", text) if "\r" in text else text).strip()
