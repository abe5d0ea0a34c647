"""Split a message's content into text, reasoning, tool calls and tool results.

OpenAI's items, Anthropic's and Bedrock's blocks, and Gemini's and OpenTelemetry's parts differ in
little but their names.
"""

import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from headwater.curation.intake.rows import Fields, UnreadableError, first, fold, folded, is_blank
from headwater.curation.intake.values import decode

Kind = Literal["text", "reasoning", "call", "result"]

_NAMES: dict[Kind, str] = {
    "text": "text input_text output_text summary_text reasoning_text multimodal_text refusal",
    "reasoning": "reasoning reasoning_content thinking think thoughts redacted_thinking",
    "call": "tool_call tool_use function_call server_tool_use server_tool_call custom_tool_call",
    "result": "tool_result function_response function_call_output tool_call_response"
    " server_tool_call_response custom_tool_call_output web_search_tool_result",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_TEXT = ("text", "value", "content", "parts", "refusal")
_REASONING = ("thinking", "think", "thoughts", "reasoning_text", *_TEXT, "summary")
_MARKERS = ("step_start", "source_url", "source_document", "source")  # parts that say nothing
_CALL_ID = ("call_id", "tool_call_id", "tool_use_id", "id")
# Open WebUI keeps reasoning and tool calls inside the text.
_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls)"([^>]*)>\s*(?:<summary>[^<]*</summary>)?'
    r"((?:(?!<details).)*?)</details>",
    re.DOTALL,
)


class Part(NamedTuple):
    kind: Kind
    value: Any  # text, or a call as OpenAI writes it
    call_id: str | None = None  # of the call that a result answers


def kind_of(fields: Fields) -> Kind | None:
    """Return the kind that a part's `type` names."""
    name = fold(str(first(fields, "type", "content_type")))
    # Vercel's SDK names a call after its tool.
    return _KINDS.get(name) or ("call" if "tool_call_id" in fields and "input" in fields else None)


def parts_of(content: Any) -> Iterator[Part]:
    """Yield the parts of any content. An image, a sound or a file makes the row unreadable."""
    if isinstance(content, list):
        for element in content:
            yield from parts_of(element)
    elif isinstance(content, dict):
        yield from _from_block({k: v for k, v in folded(content).items() if v is not None})
    elif isinstance(content, str) and "<details type=" in content:
        yield from _from_details(content)
    elif isinstance(content, bool):  # an answer such as true or 42, saved unquoted
        yield Part("text", json.dumps(content))
    elif isinstance(content, str | int | float | Decimal | None):
        yield Part("text", "" if is_blank(content) else str(content))
    else:
        raise UnreadableError("content_is_not_text")


def text_of(content: Any) -> str:
    return "\n".join(part.value for part in parts_of(content) if part.kind == "text")


def _from_details(content: str) -> Iterator[Part]:
    end = 0
    for match in _DETAILS.finditer(content):
        yield Part("text", content[end : match.start()])
        fields = {k: html.unescape(v) for k, v in re.findall(r'\b(\w+)="([^"]*)"', match[2])}
        if match[1] == "reasoning":
            yield Part("reasoning", re.sub(r"(?m)^> ?", "", html.unescape(match[3])))
        elif "name" in fields:
            yield from (Part("call", as_call(fields)), _result(fields))
        end = match.end()
    yield Part("text", content[end:])


def _from_block(block: Fields) -> Iterator[Part]:
    kind = kind_of(block)
    if not first(block, "type", "content_type"):  # Gemini and Bedrock name a part by its one key
        kind = next((_KINDS[name] for name in block if name in _KINDS), None)
        kind = "reasoning" if block.get("thought") else kind
        kind = kind or ("text" if block.keys() & _TEXT else None)
    nested = (v for name, v in block.items() if _KINDS.get(name) == kind and isinstance(v, dict))
    body = folded(next(nested, block))
    if kind == "text":
        yield from parts_of(first(body, *_TEXT))
    elif kind == "reasoning":
        yield Part(kind, text_of(next((body[n] for n in _REASONING if body.get(n)), "")))
    elif kind == "call":
        yield Part(kind, as_call(body))
        if body.get("output") is not None:  # LibreChat keeps the result with the call
            yield _result(body)
    elif kind == "result":
        yield _result(body)
    elif fold(str(block.get("type"))) not in _MARKERS:
        raise UnreadableError("content_is_not_text")


def as_call(call: Any) -> Fields:
    """Write a tool call as OpenAI's chat format does."""
    if not isinstance(call, dict):
        raise UnreadableError("invalid_tools")
    if "function" in call:
        return call
    fields = folded(call)
    function = {
        "name": first(fields, "name", "tool_name") or str(fields.get("type")).removeprefix("tool-"),
        "arguments": first(fields, "arguments", "args", "input", "parameters"),
    }
    call_id = call_id_of(fields, *_CALL_ID)
    return {"type": "function", "function": function} | ({"id": call_id} if call_id else {})


def call_id_of(fields: Fields, *names: str) -> str | None:
    return None if is_blank(call_id := first(fields, *names)) else str(call_id)


def _result(body: Fields) -> Part:
    output = first(body, "output", "response", "result", "content")
    return Part("result", result_text(output), call_id_of(body, *_CALL_ID))


def result_text(output: Any) -> str:
    """Return a tool's output: its text if it is only text, and otherwise its JSON."""
    if not isinstance(output, dict):
        with suppress(UnreadableError):
            if not isinstance(output, list) or all(_is_text_block(block) for block in output):
                return text_of(output)
    return as_json(output) or ""


def _is_text_block(block: Any) -> bool:
    is_block = isinstance(block, dict) and "text" in block
    return is_block and all(block[name] is None for name in block.keys() - {"type", "text"})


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
