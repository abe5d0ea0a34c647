"""Messages whose texts are markers, which show where a chat template puts each text, if at all."""

import json
from typing import Any

Json = dict[str, Any]
Chat = list[Json]  # messages in OpenAI's form

MARKER = r"Zq\w+?Zq"
NAMES = ("Zq1nameZq", "Zq2nameZq")
TEXT_KEY, TEXT_VALUE, NUMBER_KEY, NUMBER_VALUE = "Zq1keyZq", "Zq1valueZq", "Zq2keyZq", 7031


def _call(call_id: str, name: str, arguments: Json) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


_ARGUMENTS = {TEXT_KEY: TEXT_VALUE, NUMBER_KEY: NUMBER_VALUE}
_FIRST, _SECOND = (_call(f"Zq{n}callidZq", name, _ARGUMENTS) for n, name in enumerate(NAMES))
_SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "description": "A."}}}

QUESTION: Json = {"role": "user", "content": "ZqquestionZq"}
ANSWER: Json = {"role": "assistant", "content": "ZqanswerZq"}
THOUGHT: Json = {"reasoning_content": "ZqthoughtZq"}
CALLS: Json = {"role": "assistant", "content": "", "tool_calls": [_FIRST]}
TWO_CALLS: Json = CALLS | {"tool_calls": [_FIRST, _SECOND]}
RESULT: Json = {"role": "tool", "content": "ZqresultZq", "tool_call_id": _FIRST["id"]}
TOOL: Json = {
    "type": "function",
    "function": {"name": "tool", "description": "ZqtoolZq", "parameters": _SCHEMA},
}


def marked(chat: Chat) -> tuple[Chat, dict[str, str]]:
    """Return a conversation of the same shape made of markers, and what must not be lost from it.

    A template may drop what an earlier turn thought, or said beside a call. It does so in
    serving too.
    """
    required: dict[str, str] = {}
    ids: dict[str, str] = {}

    def marker(kind: str, may_be_lost: bool = False) -> str:
        if may_be_lost:
            return "ZqspareZq"
        required[text := f"Zq{len(required)}Zq"] = kind
        return text

    probe: Chat = []
    for message in chat:
        is_last, calls = len(probe) + 1 == len(chat), message.get("tool_calls") or []
        kind = "tool_results" if message["role"] == "tool" else "text"
        content = message["content"] and marker(kind, bool(calls) and not is_last)
        turn: Json = {"role": message["role"], "content": content}
        if message.get("reasoning_content"):
            turn["reasoning_content"] = marker("reasoning", not is_last)
        for call in calls:
            call_id = ids[call["id"]] = f"call{len(required):05}"
            arguments = {"a": marker("tool_calls")}
            turn.setdefault("tool_calls", []).append(_call(call_id, "tool", arguments))
        if message.get("tool_call_id") in ids:
            turn["tool_call_id"] = ids[message["tool_call_id"]]
        probe.append(turn)
    return probe, required
