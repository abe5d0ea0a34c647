"""Convert a row to each export layout. A layout that cannot hold the row gives None."""

import json
from collections.abc import Callable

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
    """Convert to OpenAI's fine-tuning format, which takes no ids, ties or poorly rated replies."""
    trl = as_trl(row)
    if "tie" in trl or (row["kind"] == "rating" and not trl.get("label")):
        return None
    if row["kind"] != "pair":
        messages = _messages(row["prompt"] + row["a"], scores=False)
        return _drop_none({"messages": messages, "tools": trl.get("tools")})
    return {
        "input": _drop_none({"messages": trl["prompt"], "tools": trl.get("tools")}),
        "preferred_output": trl["chosen"],
        "non_preferred_output": trl["rejected"],
    }


def as_sharegpt(row: Row) -> Row:
    """Convert to the ShareGPT format, as LLaMA-Factory reads it."""
    fields = as_trl(row)
    turns = fields.pop("messages", []) + fields.pop("prompt", []) + fields.pop("completion", [])
    for side in fields.keys() & {"chosen", "rejected"}:
        reply = list(map(_sharegpt_turn, fields[side]))
        fields[side] = reply[0] if len(reply) == 1 else reply
    fields |= {"conversations": list(map(_sharegpt_turn, turns)), "tools": row["tools"]}
    return _drop_none(fields)


def _sharegpt_turn(message: Row) -> Row:
    is_plain_call = message.keys() == {"role", "content", "tool_calls"} and not message["content"]
    if is_plain_call and not any("id" in call for call in message["tool_calls"]):
        calls = [call["function"] for call in message["tool_calls"]]
        text = json.dumps(calls[0] if len(calls) == 1 else calls, ensure_ascii=False)
        return {"from": "function_call", "value": text}
    rest = {key: value for key, value in message.items() if key not in ("role", "content")}
    return {"from": _SHAREGPT_ROLES[message["role"]], "value": message["content"]} | rest


def _messages(messages: list[Row], scores: bool = True) -> list[Row]:
    converted = []
    for message in messages:
        calls = message.get("tool_calls") and json.loads(message["tool_calls"])
        extra = {"tool_calls": calls, "turn_score": message.get("score") if scores else None}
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
