"""Turn strings, transcripts and message lists into messages."""

import json
import re
from decimal import Decimal
from typing import Any

from headwater.curation.intake.rows import Cell, UnreadableError, first, folded, is_blank, named
from headwater.curation.intake.values import decode, parse_rating, parse_thumb
from headwater.records.schema import Message

_SPEAKERS = {
    "system": "system developer",
    "user": "user human prompter customer",
    "assistant": "assistant gpt chatgpt bot ai model agent bard bing function_call tool_call",
    "tool": "tool function observation ipython environment tool_response",
}
_ROLES = {name: role for role, names in _SPEAKERS.items() for name in names.split()}
ROLE = ("role", "from", "speaker", "sender", "author")
CONTENT = ("content", "value", "text", "message")
THUMBS = ("thumbs", "thumb", "thumbs_up", "liked", "feedback", "vote")
STARS = ("rating", "stars")
Scale = tuple[float, float] | None
FIVE_STARS = (1.0, 5.0)

_OPENS_TRANSCRIPT = re.compile(r"\s*Human:")
_TURN = re.compile(r"(?:\A|\r?\n\r?\n)(Human|Assistant):")


def is_speaker(word: str) -> bool:
    """Whether a word names a message's role, as `human` and `bot` do."""
    return word.casefold() in _ROLES


def is_transcript(value: Any) -> bool:
    return isinstance(value, str) and _OPENS_TRANSCRIPT.match(value) is not None


def parse_transcript(text: str) -> list[Message]:
    """Split `Human: ... Assistant: ...` at its markers."""
    _, *parts = _TURN.split(text.lstrip())
    return [
        say(_ROLES[who.lower()], said) for who, said in zip(parts[::2], parts[1::2], strict=True)
    ]


def parse_prompt(value: Any) -> list[Message]:
    if not (is_transcript(value) and value.rstrip().endswith("Assistant:")):
        return parse_messages(value, "user")
    turns = parse_transcript(value)
    return turns if turns[-1]["content"] else turns[:-1]


def parse_messages(value: Any, role: str, scale: Scale = None) -> list[Message]:
    """A list of messages or a single one. Bare text is one message in the given role."""
    if value is None:
        raise UnreadableError("missing_field")
    if isinstance(value, Cell) and holds_messages(value):
        value = decode(value)
    if not isinstance(value, dict | list):
        return [say(role, value)]
    return [parse_message(item, scale) for item in (value if isinstance(value, list) else [value])]


def holds_messages(text: str) -> bool:
    found = decode(text)
    items = found if isinstance(found, list) else [found]
    return bool(items) and all(isinstance(i, dict) and {"role", "from"} & i.keys() for i in items)


def say(role: str, content: Any) -> Message:
    return Message(role=role, content=re.sub(r"\r+\n?", "\n", _text(content)).strip())


def parse_message(item: Any, scale: Scale = None) -> Message:
    if not isinstance(item, dict) or not named(
        item := folded(item), (*CONTENT, "tool_calls", "function_call")
    ):
        raise UnreadableError("not_text_or_messages")
    speaker, content = str(first(item, *ROLE)).strip().lower(), first(item, *CONTENT)
    if speaker not in _ROLES:
        raise UnreadableError("unknown_role")
    calls = first(item, "tool_calls", "function_call")
    if speaker.endswith("_call"):  # ShareGPT gives a call a turn of its own
        calls, content = content, ""
    elif isinstance(content, dict) and _ROLES[speaker] == "tool":
        content = as_json(content)
    message = say(_ROLES[speaker], content)
    if calls := decode(calls):
        listed = calls if isinstance(calls, list) else [calls]
        if not all(isinstance(call, dict) for call in listed):
            raise UnreadableError("invalid_tools")
        message["tool_calls"] = as_json(
            [c if "function" in c else {"type": "function", "function": c} for c in listed]
        )
    if message["role"] == "assistant" and (score := _score(item, scale)) is not None:
        message["score"] = score
    return message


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
    if is_blank(value):
        return None
    if isinstance(value := decode(value), str):
        raise UnreadableError("invalid_tools")
    try:
        return (
            json.dumps(value, sort_keys=True, ensure_ascii=False, default=_plain) if value else None
        )
    except (TypeError, ValueError):
        raise UnreadableError("invalid_tools") from None


def _plain(value: Any) -> Any:
    return float(value) if isinstance(value, Decimal) else str(value)


def _score(message: dict[str, Any], scale: Scale) -> float | None:
    if not is_blank(stars := first(message, *STARS)):
        return parse_rating(stars, scale or FIVE_STARS)
    if not is_blank(score := message.get("turn_score")):  # as Headwater exports it
        return parse_rating(score, (0, 1))
    try:
        return parse_thumb(first(message, *THUMBS))
    except UnreadableError:  # `feedback` may be a comment
        return None


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return str(value or "")
    if isinstance(value, int | float | Decimal):  # an answer such as 42 or true, saved unquoted
        return (
            "" if is_blank(value) else json.dumps(value) if isinstance(value, bool) else str(value)
        )
    if isinstance(value, list):
        parts = [first(part, "text", "value") if isinstance(part, dict) else part for part in value]
        kinds = {str(part.get("type") or "text") for part in value if isinstance(part, dict)}
        if all(isinstance(part, str) for part in parts) and all(k.endswith("text") for k in kinds):
            return "\n".join(map(str, parts))
    raise UnreadableError("content_is_not_text")
