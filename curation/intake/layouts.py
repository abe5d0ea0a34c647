"""The layouts that Headwater reads. Each is told by its fields, row by row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from headwater.curation.intake.containers import UnreadableError
from headwater.curation.intake.messages import (
    as_json,
    is_transcript,
    parse_messages,
    parse_prompt,
    parse_transcript,
    split_shared,
)
from headwater.records import Message, Row

_THUMBS = {"true": 1.0, "1": 1.0, "1.0": 1.0, "false": 0.0, "0": 0.0, "0.0": 0.0}


@dataclass(frozen=True)
class Layout:
    name: str
    fits: Callable[[Row], bool]
    read: Callable[[Row], Row]


def _record(kind: str, prompt: list[Message], a: list[Message], **more: Any) -> Row:
    asked = prompt + a if kind == "chat" else prompt
    if not any(turn["role"] == "user" and turn["content"] for turn in asked):
        raise UnreadableError("no_prompt")
    return {"kind": kind, "prompt": prompt, "a": a, "b": [], "label": None} | more


def _pair(prompt: list[Message], chosen: list[Message], rejected: list[Message]) -> Row:
    shared, a, b = split_shared(chosen, rejected)
    # Some files give the prompt and also repeat it at the start of both conversations.
    repeated = shared[: len(prompt)] == prompt or (len(prompt) == 1 and prompt[0] in shared)
    return _record("pair", shared if repeated else prompt + shared, a, b=b, label=1.0)


def _hh(row: Row) -> Row:
    sides = row.get("chosen"), row.get("rejected")
    if not all(map(is_transcript, sides)):
        raise UnreadableError("not_a_transcript")
    return _pair([], *(parse_transcript(str(side)) for side in sides))


def _trl_preference(row: Row) -> Row:
    prompt = parse_prompt(row["prompt"]) if row.get("prompt") else []
    return _pair(prompt, *(parse_messages(row.get(k), "assistant") for k in ("chosen", "rejected")))


def _trl_unpaired(row: Row) -> Row:
    label = _THUMBS.get(str(row.get("label")).strip().lower())
    if label is None:
        raise UnreadableError("label_is_not_true_or_false")
    reply = parse_messages(row.get("completion"), "assistant")
    return _record("rating", parse_prompt(row.get("prompt")), reply, label=label)


def _trl_completion(row: Row) -> Row:
    reply = parse_messages(row.get("completion"), "assistant")
    return _record("chat", [], parse_prompt(row.get("prompt")) + reply)


def _trl_messages(row: Row) -> Row:
    return _record("chat", [], parse_messages(row.get("messages"), "user"))


def _has(*fields: str) -> Callable[[Row], bool]:
    return lambda row: all(row.get(field) is not None for field in fields)


LAYOUTS = {
    layout.name: layout
    for layout in [
        Layout("hh", lambda row: is_transcript(row.get("chosen")), _hh),
        Layout(
            "trl-preference",
            lambda row: _has("chosen")(row) or _has("rejected")(row),
            _trl_preference,
        ),
        Layout(
            "trl-unpaired", lambda row: _has("completion")(row) and "label" in row, _trl_unpaired
        ),
        Layout("trl-completion", _has("prompt", "completion"), _trl_completion),
        Layout("trl-messages", _has("messages"), _trl_messages),
    ]
}


def read_record(row: Row, layout_name: str) -> tuple[str, Row]:
    """A row's layout, and the conversation that it holds."""
    layout = LAYOUTS.get(layout_name) or next((x for x in LAYOUTS.values() if x.fits(row)), None)
    if layout is None:
        raise UnreadableError("unknown_layout")
    return layout.name, layout.read(row) | {"tools": as_json(row.get("tools"))}
