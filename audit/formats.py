"""A record in each layout that Headwater writes. A layout that cannot hold a row gives None."""

import json
from collections.abc import Callable

from headwater.records.schema import Row

_SHAREGPT_ROLES = {"system": "system", "user": "human", "assistant": "gpt", "tool": "observation"}


def as_trl(row: Row) -> Row:
    prompt, a, b = (_messages(row[name]) for name in ("prompt", "a", "b"))
    label, original = row["label"], row.get("original_label")
    if row["kind"] == "pair":
        chosen, rejected = (a, b) if label >= 0.5 else (b, a)
        body: Row = {
            "prompt": prompt,
            "chosen": chosen,
            "rejected": rejected,
            "tie": label == 0.5 or None,
        }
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
    return _filled({"id": row.get("id")} | body | rest)


def as_openai(row: Row) -> Row | None:
    """Only what OpenAI's fine-tuning accepts, so no ids, ties or poorly rated replies."""
    trl = as_trl(row)
    if "tie" in trl or (row["kind"] == "rating" and not trl.get("label")):
        return None
    if row["kind"] != "pair":
        return _filled(
            {
                "messages": _messages(row["prompt"] + row["a"], scores=False),
                "tools": trl.get("tools"),
            }
        )
    request = _filled({"messages": trl["prompt"], "tools": trl.get("tools")})
    return {
        "input": request,
        "preferred_output": trl["chosen"],
        "non_preferred_output": trl["rejected"],
    }


def as_sharegpt(row: Row) -> Row:
    """As LLaMA-Factory reads it."""
    trl = as_trl(row)
    turns = trl.pop("messages", []) + trl.pop("prompt", []) + trl.pop("completion", [])
    sides = {
        side: list(map(_sharegpt_turn, trl[side])) for side in ("chosen", "rejected") if side in trl
    }
    sides = {side: found[0] if len(found) == 1 else found for side, found in sides.items()}  # type: ignore[misc]
    return _filled(
        trl | sides | {"conversations": list(map(_sharegpt_turn, turns)), "tools": row["tools"]}
    )


def _sharegpt_turn(message: Row) -> Row:
    if "tool_calls" in message and not message["content"]:
        calls = [call["function"] for call in message["tool_calls"]]
        return {
            "from": "function_call",
            "value": json.dumps(calls[0] if len(calls) == 1 else calls, ensure_ascii=False),
        }
    rest = {key: value for key, value in message.items() if key not in ("role", "content")}
    return {"from": _SHAREGPT_ROLES[message["role"]], "value": message["content"]} | rest


def _messages(messages: list[Row], scores: bool = True) -> list[Row]:
    return [
        _filled(
            {
                "role": m["role"],
                "content": m["content"],
                "tool_calls": m.get("tool_calls") and json.loads(m["tool_calls"]),
                "turn_score": m.get("score") if scores else None,
            }
        )
        for m in messages
    ]


def _filled(fields: Row) -> Row:
    return {name: value for name, value in fields.items() if value is not None}


LAYOUTS: dict[str, Callable[[Row], Row | None]] = {
    "trl": as_trl,
    "openai": as_openai,
    "sharegpt": as_sharegpt,
}
