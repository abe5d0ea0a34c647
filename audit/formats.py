"""Convert a row to each export layout. A layout that cannot hold the row gives None."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from headwater.records.openai_chat import openai_messages, openai_tools
from headwater.records.schema import Row

_SHAREGPT_ROLES = {"system": "system", "user": "human", "assistant": "gpt", "tool": "observation"}


def as_trl(row: Row) -> Row:
    prompt, a, b = (_messages(row[name]) for name in ("prompt", "a", "b"))
    label, original = row["label"], row.get("original_label")
    if row["kind"] == "pair":
        chosen, rejected = (a, b) if label >= 0.5 else (b, a)
        body: Row = {"prompt": prompt, "chosen": chosen, "rejected": rejected}
        body["tie"] = True if label == 0.5 else None
    elif row["kind"] == "rating":
        body = {
            "prompt": prompt,
            "completion": a,
            "label": label > 0.5 if label != 0.5 else None,
            "score": None if label in (0, 1) else label,
        }
    else:
        body = {"messages": prompt + a, "reward" if row["kind"] == "episode" else "score": label}
    rest = {
        "tools": row["tools"] and json.loads(row["tools"]),
        "split": row.get("split"),
        "relabelled": None if original is None else original != label,
        "label_reason": row.get("label_reason"),
        "decided_by": row.get("decided_by"),
    }
    return _drop_none({"id": row.get("id")} | body | rest)


def as_openai(row: Row) -> Row | None:
    """Convert to OpenAI's fine-tuning format.

    It takes no ids, ties or poorly rated replies, and one message on each side of a pair.
    """
    trl, tools = as_trl(row), openai_tools(row["tools"])
    if "tie" in trl or (row["kind"] == "rating" and not trl.get("label")):
        return None
    if row["kind"] != "pair":
        messages = _openai_turns(_through_last_reply(row["prompt"] + row["a"]), weights=True)
        return _drop_none({"messages": messages, "tools": tools}) if messages else None
    if not _has_single_replies(row):
        return None
    sides = (row["a"], row["b"]) if row["label"] > 0.5 else (row["b"], row["a"])
    preferred, other = (_openai_turns(row["prompt"] + side) for side in sides)
    return {
        "input": _drop_none({"messages": preferred[:-1], "tools": tools}),
        "preferred_output": preferred[-1:],
        "non_preferred_output": other[-1:],
    }


def as_sharegpt(row: Row) -> Row | None:
    """Convert to ShareGPT as LLaMA-Factory reads it: speakers alternate, and a side is one turn."""
    if row["kind"] == "pair" and not _has_single_replies(row):
        return None
    fields = as_trl(row)
    turns = fields.pop("messages", []) + fields.pop("prompt", []) + fields.pop("completion", [])
    for side in fields.keys() & {"chosen", "rejected"}:
        fields[side] = _sharegpt_turn(fields[side][0])
    conversation: list[Row] = []
    for turn in map(_sharegpt_turn, turns if "chosen" in fields else _through_last_reply(turns)):
        if conversation and conversation[-1]["from"] == turn["from"] in ("observation", "human"):
            turn = {
                "from": turn["from"],
                "value": f"{conversation.pop()['value']}\n{turn['value']}",
            }
        conversation.append(turn)
    functions = [tool["function"] for tool in openai_tools(row["tools"]) or []]
    tools = json.dumps(functions, ensure_ascii=False) if functions else None
    return _drop_none(fields | {"conversations": conversation, "tools": tools})


def _has_single_replies(row: Row) -> bool:
    return all([turn["role"] for turn in row[side]] == ["assistant"] for side in "ab")


def _through_last_reply(turns: list[Row]) -> list[Row]:
    ends = [end for end, turn in enumerate(turns, start=1) if turn["role"] == "assistant"]
    return turns[: max(ends, default=0)]


def _openai_turns(turns: list[Any], weights: bool = False) -> list[Row]:
    return [
        {name: value for name, value in message.items() if name != "reasoning_content"}
        | ({"weight": 0} if weights and turn.get("weight") == 0 else {})
        for turn, message in zip(turns, openai_messages(turns), strict=True)
    ]


def _sharegpt_turn(message: Row) -> Row:
    role, text = _SHAREGPT_ROLES[message["role"]], message["content"]
    rest = {key: message[key] for key in message.keys() - {"role", "content", "tool_calls"}}
    if "tool_calls" in message:
        calls = [_drop_none(c["function"] | {"id": c.get("id")}) for c in message["tool_calls"]]
        written = json.dumps(calls[0] if len(calls) == 1 else calls, ensure_ascii=False)
        role, text = "function_call", f"{text}<tool_call>{written}</tool_call>" if text else written
    return {"from": role, "value": text} | dict(sorted(rest.items()))


def _decoded(call: Row) -> Row:
    """Give a call its arguments as an object, since a template would encode a string again."""
    function = call["function"]
    with suppress(ValueError, TypeError, KeyError):
        return call | {"function": function | {"arguments": json.loads(function["arguments"])}}
    return call


def _messages(messages: list[Row]) -> list[Row]:
    converted = []
    for message in messages:
        calls = message.get("tool_calls") and json.loads(message["tool_calls"])
        calls = calls and list(map(_decoded, calls))
        extra = {"tool_calls": calls, "turn_score": message.get("score")}
        extra |= {name: message.get(name) for name in ("tool_call_id", "reasoning_content")}
        extra["weight"] = 0 if message.get("weight") == 0 else None
        converted.append(_drop_none({key: message[key] for key in ("role", "content")} | extra))
    return converted


def _drop_none(fields: Row) -> Row:
    return {name: value for name, value in fields.items() if value is not None}


LAYOUTS: dict[str, Callable[[Row], Row | None]] = {
    "trl": as_trl,
    "openai": as_openai,
    "sharegpt": as_sharegpt,
}
