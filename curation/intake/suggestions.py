"""Suggest a mapping for a row that fits no layout, or in which no label was found."""

import re
from contextlib import suppress
from typing import Any

from headwater.curation.intake.conversations.envelopes import role_of
from headwater.curation.intake.layouts.detection import detect
from headwater.curation.intake.presets import preset_of
from headwater.curation.intake.rows import Fields, UnreadableError, folded
from headwater.curation.intake.values import decode, parse_winner
from headwater.curation.intake.vocabulary import REPLY_COLUMN

_ASKED = re.compile(
    r"prompt|question|query|request|input|^ask|kwargs|description|^message$|(user|human)_?text"
)
_ANSWERED = re.compile(
    r"response|reply|answer|output|completion|(bot|assistant|agent|ai)_?(text|m)"
)
_NOT_TEXT = re.compile(r"(^|_)(id|at|time|type|tokens|status|history)$|^system")


def suggest_mapping(row: Fields) -> dict[str, Any] | None:
    """Return the settings that would probably make a row readable, if any stand out."""
    names = [name for name in _plain_names(row) if not _NOT_TEXT.search(name)]
    texts = [name for name in names if isinstance(row[name], str | dict | list)]
    replies = [name for name in texts if _ANSWERED.search(name)]
    prompts = [name for name in texts if _ASKED.search(name) and name not in replies]
    if prompts == ["message"] and not replies and "text" in texts:
        replies = ["text"]
    if len(prompts) == len(replies) == 1:
        return {"fields.prompt": prompts[0], "fields.completion": replies[0]}
    if {"left", "right"} <= set(texts):
        return {"fields.response_a": "left", "fields.response_b": "right"}
    for name in names:
        value = decode(row[name])
        items = value if isinstance(value, list) else [value]
        if items and isinstance(items[0], dict):
            item = folded(items[0])
            if role_of(item) and isinstance(value, list):
                return {"fields.messages": name}
            if not replies and (preset_of(item) or detect(item)):
                return {"each": name}
    return None


def suggest_winner(row: Fields) -> dict[str, Any] | None:
    """Return the setting for a field that seems to say which of two replies won."""
    for name in _plain_names(row):
        value = decode(row[name])
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict) and ("value" in first or type(first.get("selected")) is str):
            return {"fields.feedback": name}
        if isinstance(value, str) and not (value.isdecimal() or REPLY_COLUMN.fullmatch(name)):
            with suppress(UnreadableError):
                parse_winner(value, ("1", "2"))
                return {"fields.winner": name}
    return None


def _plain_names(row: Fields) -> list[str]:
    return [name for name in row if name.isidentifier() and len(name) < 60]
