"""Turn strings, transcripts and message lists into messages."""

import json
import re
from typing import Any

from headwater.curation.intake.containers import UnreadableError
from headwater.records import Message

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_OPENS_TRANSCRIPT = re.compile(r"\s*Human:")
_TURN = re.compile(r"(?:\A|\r?\n\r?\n)(Human|Assistant):")


def is_transcript(value: Any) -> bool:
    return isinstance(value, str) and _OPENS_TRANSCRIPT.match(value) is not None


def parse_transcript(text: str) -> list[Message]:
    """Split `Human: ... Assistant: ...` at its markers."""
    _, *parts = _TURN.split(text.lstrip())
    turns = zip(parts[::2], parts[1::2], strict=True)
    return [Message(role=_ROLES[who.lower()], content=said.strip()) for who, said in turns]


def parse_prompt(value: Any) -> list[Message]:
    if not (is_transcript(value) and value.rstrip().endswith("Assistant:")):
        return parse_messages(value, "user")
    turns = parse_transcript(value)
    return turns if turns[-1]["content"] else turns[:-1]


def parse_messages(value: Any, role: str) -> list[Message]:
    """A list of messages or a single one. Bare text is one message in the given role."""
    if value is None:
        raise UnreadableError("missing_field")
    if isinstance(value, str):
        return [Message(role=role, content=value.strip())]
    if not isinstance(value, dict | list):
        raise UnreadableError("not_text_or_messages")
    return [_message(item) for item in (value if isinstance(value, list) else [value])]


def split_shared(
    a: list[Message], b: list[Message]
) -> tuple[list[Message], list[Message], list[Message]]:
    """The turns that two conversations share, and the rest of each. Neither rest is left empty."""
    shared, most = 0, min(len(a), len(b)) - 1
    while shared < most and a[shared] == b[shared]:
        shared += 1
    return a[:shared], a[shared:], b[shared:]


def as_json(value: Any) -> str | None:
    """One spelling for tools and tool calls, whether the file held them as JSON or as text."""
    if isinstance(value, str) and value.strip():
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise UnreadableError("invalid_tools") from None
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str) if value else None


def _message(item: Any) -> Message:
    if not isinstance(item, dict) or not ("content" in item or "tool_calls" in item):
        raise UnreadableError("not_text_or_messages")
    role = _ROLES.get(str(item.get("role")).lower())
    if role is None:
        raise UnreadableError("unknown_role")
    message = Message(role=role, content=_content(item.get("content")).strip())
    if calls := as_json(item.get("tool_calls")):
        message["tool_calls"] = calls
    return message


def _content(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in value]
        if all(isinstance(part, str) for part in parts):
            return "\n".join(map(str, parts))
    raise UnreadableError("content_is_not_text")
