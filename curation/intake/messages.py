"""Turn strings, transcripts and message lists into messages."""

import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from headwater.curation.intake.rows import Cell, UnreadableError, first, folded, is_blank
from headwater.curation.intake.values import Scale, decode, parse_rating, parse_thumb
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
_CALLS = ("tool_calls", "function_call")

_OPENS_TRANSCRIPT = re.compile(r"\s*Human:")
_TURN = re.compile(r"(?:\A|\r?\n\r?\n)(Human|Assistant):")


def is_speaker(word: str) -> bool:
    """Whether a word names a message's role, as `human` and `bot` do."""
    return word.casefold() in _ROLES


def is_transcript(value: Any) -> bool:
    return isinstance(value, str) and _OPENS_TRANSCRIPT.match(value) is not None


def parse_transcript(transcript: str) -> list[Message]:
    """Split `Human: ... Assistant: ...` at its markers."""
    _, *parts = _TURN.split(transcript.lstrip())
    turns = zip(parts[::2], parts[1::2], strict=True)
    return [as_message(_ROLES[speaker.lower()], text) for speaker, text in turns]


def parse_prompt(value: Any) -> list[Message]:
    """Parse text, messages, or a transcript that ends with `Assistant:`."""
    if not (is_transcript(value) and value.rstrip().endswith("Assistant:")):
        return parse_messages(value, "user")
    turns = parse_transcript(value)
    return turns if turns[-1]["content"] else turns[:-1]


def parse_messages(value: Any, role: str = "assistant", scale: Scale = None) -> list[Message]:
    """Parse a list of messages, or a single one. Bare text is one message in the given role."""
    if value is None:
        raise UnreadableError("missing_field")
    if isinstance(value, Cell):
        turns = _listed(decode(value))
        if turns and all(isinstance(t, dict) and {"role", "from"} & t.keys() for t in turns):
            value = turns
    if not isinstance(value, dict | list):
        return [as_message(role, value)]
    return [parse_message(turn, scale) for turn in _listed(value)]


def as_message(role: str, content: Any) -> Message:
    return Message(role=role, content=re.sub(r"\r+\n?", "\n", _content_text(content)).strip())


def parse_message(turn: Any, scale: Scale = None) -> Message:
    """Parse one message, with any tool calls and rating."""
    turn = folded(turn) if isinstance(turn, dict) else {}
    if turn.keys().isdisjoint(CONTENT + _CALLS):
        raise UnreadableError("not_text_or_messages")
    speaker = str(first(turn, *ROLE)).strip().lower()
    if speaker not in _ROLES:
        raise UnreadableError("unknown_role")
    content, calls = first(turn, *CONTENT), first(turn, *_CALLS)
    if speaker.endswith("_call"):  # ShareGPT gives a call a turn of its own
        calls, content = content, ""
    elif isinstance(content, dict) and _ROLES[speaker] == "tool":
        content = as_json(content)
    message = as_message(_ROLES[speaker], content)
    if calls := decode(calls):
        calls = _listed(calls)
        if not all(isinstance(call, dict) for call in calls):
            raise UnreadableError("invalid_tools")
        typed = [c if "function" in c else {"type": "function", "function": c} for c in calls]
        message["tool_calls"] = as_json(typed)
    if message["role"] == "assistant" and (score := _score(turn, scale)) is not None:
        message["score"] = score
    return message


def as_json(value: Any) -> str | None:
    """Serialize tools or tool calls in one way, whether the file held them as JSON or as text."""
    if is_blank(value):
        return None
    if not isinstance(value := decode(value), str):
        with suppress(TypeError, ValueError):
            text = json.dumps(value, sort_keys=True, ensure_ascii=False, default=_serializable)
            return text if value else None
    raise UnreadableError("invalid_tools")


def _serializable(value: Any) -> float | str:
    return float(value) if isinstance(value, Decimal) else str(value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _score(turn: dict[str, Any], scale: Scale) -> float | None:
    if not is_blank(stars := first(turn, *STARS)):
        return parse_rating(stars, scale)
    if not is_blank(score := turn.get("turn_score")):  # as Headwater exports it
        return parse_rating(score, (0, 1))
    with suppress(UnreadableError):  # `feedback` may be a comment
        return parse_thumb(first(turn, *THUMBS))
    return None


def _content_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return str(value or "")
    if isinstance(value, bool):  # an answer such as true or 42, saved unquoted
        return json.dumps(value)
    if isinstance(value, int | float | Decimal):
        return "" if is_blank(value) else str(value)
    if isinstance(value, list):
        parts = [first(part, "text", "value") if isinstance(part, dict) else part for part in value]
        kinds = {str(part.get("type") or "text") for part in value if isinstance(part, dict)}
        if all(isinstance(part, str) for part in parts) and all(k.endswith("text") for k in kinds):
            return "\n".join(map(str, parts))
    raise UnreadableError("content_is_not_text")
