"""Convert stored messages and tools to OpenAI's chat format, for templates, endpoints and files."""

import json
from collections.abc import Iterable
from itertools import count
from typing import Any

from headwater.records.schema import Message

Json = dict[str, Any]


def openai_messages(messages: Iterable[Message]) -> list[Json]:
    """Convert messages, giving every tool call an id and every result the id of its call.

    A result that names no call answers the earliest one that is still open.
    """
    converted, numbers, unanswered = [], count(1), list[str]()
    for message in messages:
        turn: Json = {"role": message["role"], "content": message["content"]}
        if calls := message.get("tool_calls"):
            turn["tool_calls"] = [_call(call, next(numbers)) for call in _listed(calls)]
            unanswered = [call["id"] for call in turn["tool_calls"]]
        elif message["role"] == "tool" and (message.get("tool_call_id") or unanswered):
            turn["tool_call_id"] = answered = message.get("tool_call_id") or unanswered[0]
            unanswered = [call_id for call_id in unanswered if call_id != answered]
        if reasoning := message.get("reasoning_content"):
            turn["reasoning_content"] = reasoning
        converted.append(turn)
    return converted


def openai_tools(tools: str | None) -> list[Json] | None:
    """Convert a row's tools, which may be bare functions or in Anthropic's or Gemini's form."""
    functions: list[Json] = []
    for tool in _listed(tools or "[]"):
        if isinstance(tool, dict):
            declared = tool.get("functionDeclarations") or tool.get("function_declarations")
            functions += declared or [tool.get("function") or tool.get("toolSpec") or tool]
        else:
            functions.append({"name": str(tool)})
    return [{"type": "function", "function": _function(fields)} for fields in functions] or None


def _listed(text: str) -> list[Any]:
    value = json.loads(text)
    return value if isinstance(value, list) else [value]


def _call(call: Json, number: int) -> Json:
    function = call.get("function") or call
    arguments = function.get("arguments") or {}
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return {
        "id": call.get("id") or f"call{number:05}",
        "type": "function",
        "function": {"name": function.get("name"), "arguments": arguments},
    }


def _function(fields: Json) -> Json:
    names = ("parameters", "input_schema", "inputSchema")
    schema = next((fields[name] for name in names if fields.get(name) is not None), None)
    function = {
        "name": fields.get("name") or fields.get("type"),
        "description": fields.get("description"),
        "parameters": schema.get("json", schema) if isinstance(schema, dict) else schema,
        "strict": fields.get("strict"),
    }
    return {name: value for name, value in function.items() if value is not None}
