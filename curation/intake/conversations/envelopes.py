"""Find the turns in a value: a list of them, a provider's request or response, or bare text."""

import re
from typing import Any

from headwater.curation.intake.rows import Fields, UnreadableError, folded, is_blank
from headwater.curation.intake.values import decode
from headwater.curation.intake.vocabulary import CONTENT, HISTORY, PROMPT, REPLY, ROLE, SYSTEM

_SPEAKERS = {
    "system": "system developer system_message systemmessage",
    "user": "user human prompter customer user_message usermessage humanmessage",
    "assistant": "assistant gpt chatgpt bot ai model agent bard bing function_call tool_call"
    " assistant_message chatbot apimessage aimessage aimessagechunk",
    "tool": "tool function observation ipython environment tool_response toolmessage",
}
_ROLES = {name: role for role, names in _SPEAKERS.items() for name in names.split()}
_ROLE_FLAGS = {"is_created_by_user": True, "is_user": True, "is_bot": False}  # true of the user

_TURN_LISTS = ("messages", "contents")
_FIRST_OF = ("choices", "candidates", "generations")  # a response lists its alternatives
_WRAPPED = ("message", "content", "text", "value", "result", "body", "kwargs", "args")
_SPELLS_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']\s*:""")


def is_speaker(word: str) -> bool:
    """Whether a word names a message's role, as `human` and `bot` do."""
    return word.casefold() in _ROLES


def role_of(turn: Fields) -> str | None:
    """Return a turn's role, or None if no field gives one that is known."""
    for name in (*ROLE, "sender_class", "sender_type", "type"):
        speaker = turn.get(name)
        speaker = speaker.get("role") if isinstance(speaker, dict) else speaker
        if role := _ROLES.get(speaker.strip().lower()) if isinstance(speaker, str) else None:
            return role
    for name, of_user in _ROLE_FLAGS.items():
        if (flag := str(turn.get(name)).lower()) in ("true", "false", "1", "0"):
            return "user" if (flag in ("true", "1")) == of_user else "assistant"
    return None


def turns_in(value: Any, role: str) -> list[Fields]:
    """List a value's turns, with their field names folded. Bare content is a turn in `role`."""
    if isinstance(value, str):
        value = _messages_in_text(value)
    if isinstance(value, dict):
        return _in_object(folded(value), role)
    if not isinstance(value, list):
        return [{"role": role, "content": value}]
    if len(value) == 1 and not isinstance(value[0], dict) and not _is_couple(value[0]):
        return turns_in(value[0], role)  # a batch of one
    if value and all(map(_is_couple, value)):
        return [turn for couple in value for turn in _from_couple(*couple)]
    if not all(isinstance(turn, dict) for turn in value):
        raise UnreadableError("not_text_or_messages")
    turns = [unwrapped(folded(turn)) for turn in value]
    is_content = turns and all(turn.keys().isdisjoint(ROLE) and not role_of(turn) for turn in turns)
    return [{"role": role, "content": value}] if is_content else turns


def _messages_in_text(text: str) -> Any:
    """Decode text that spells messages. Any other JSON is what somebody said, and stays text."""
    if (decoded := decode(text)) is text:
        if _SPELLS_MESSAGES.match(text) and "role" in text and not text.rstrip().endswith("]"):
            raise UnreadableError("messages_are_cut_off")
        return text
    return decoded if _is_conversation(decoded) else text


def _is_conversation(value: Any) -> bool:
    match value:
        case (
            {"choices": [{"message": dict()} | {"text": _, "finish_reason": _}, *_]}
            | {"candidates": [{"content": {"parts": _}}, *_]}
            | {"generations": [[{"text": _}, *_], *_]}
            | {"parts": [{"text": _}, *_]}
            | [{"type": "text" | "input_text" | "output_text"}, *_]
        ):
            return True
        case list():
            return any(isinstance(turn, dict | list) and _is_conversation(turn) for turn in value)
        case dict():
            turn = unwrapped(folded(value))
            inner = (value.get(name) for name in (*_TURN_LISTS, "input", "output"))
            is_turn = role_of(turn) and not turn.keys().isdisjoint((*CONTENT, "tool_calls"))
            return bool(is_turn) or any(map(_is_conversation, inner))
    return False


def _in_object(fields: Fields, role: str) -> list[Fields]:
    """Unwrap a single message, a request, a response, or an application's input or output."""
    if role_of(turn := unwrapped(fields)) or not turn.keys().isdisjoint(ROLE):
        return [turn]
    filled = {name: value for name, value in fields.items() if value not in (None, "", [], {})}
    names = (*_TURN_LISTS, *_FIRST_OF, *(PROMPT if role == "user" else REPLY), *_WRAPPED, "parts")
    if not (name := next((name for name in names if name in filled), None)):
        raise UnreadableError("not_text_or_messages")
    inner = filled[name]
    if name in _FIRST_OF and isinstance(inner, list):
        inner = inner[0][0] if inner[0] and isinstance(inner[0], list) else inner[0]
    before: list[Fields] = []
    if role == "user":  # a response repeats the request's instructions
        before += [{"role": "system", "content": filled[n]} for n in SYSTEM if n in filled]
        before += [turn for n in HISTORY if n in filled for turn in turns_in(filled[n], role)]
    return before + turns_in(inner, role)


def unwrapped(turn: Fields) -> Fields:
    """Flatten a message that LangChain, OpenInference or a response's choice has wrapped."""
    if "message_role" in turn:
        return {name.removeprefix("message_"): value for name, value in turn.items()}
    if "lc" in turn and isinstance(path := turn.get("id"), list) and path:
        turn = turn | {"type": path[-1], "id": None}
    for name in ("kwargs", "data", "message"):
        if isinstance(inner := turn.get(name), dict) and (role_of(turn) or role_of(inner)):
            return {key: value for key, value in turn.items() if key != name} | folded(inner)
    return turn


def _is_couple(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[0], str)


def _from_couple(left: str, right: Any) -> list[Fields]:
    """Read ["human", "Hi"] as one turn, and ["Hi", "Hello"] as an exchange."""
    if is_speaker(left):
        return [{"role": left, "content": right}]
    reply = [] if is_blank(right) else [{"role": "assistant", "content": right}]
    return [{"role": "user", "content": left}, *reply]
