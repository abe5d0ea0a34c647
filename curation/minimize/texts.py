"""Extract the texts of a record as a list, and put rewritten ones back."""

import json
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise, starmap
from typing import Any

from headwater.records.schema import CONVERSATION, Row

Rewrite = Callable[[str], str]

COLUMNS = ("tools", *CONVERSATION, "segment")


def texts_of(row: Row, columns: Sequence[str] = COLUMNS) -> list[str]:
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    for name in columns:
        _rewrite(name, row[name], collect)
    return texts


def column_ranges(row: Row) -> dict[str, range]:
    """Return the indices of each column's texts in `texts_of(row)`."""
    ends = accumulate((len(texts_of(row, [name])) for name in COLUMNS), initial=0)
    return dict(zip(COLUMNS, starmap(range, pairwise(ends)), strict=True))


def with_texts(row: Row, texts: Sequence[str]) -> Row:
    remaining = iter(texts)
    return row | {name: _rewrite(name, row[name], lambda _: next(remaining)) for name in COLUMNS}


def _rewrite(name: str, value: Any, rewrite: Rewrite) -> Any:
    if value is None or name in ("role", "score", "weight"):
        return value
    if name in CONVERSATION:
        return [{k: _rewrite(k, v, rewrite) for k, v in message.items()} for message in value]
    return _rewrite_json(value, rewrite) if name in ("tools", "tool_calls") else rewrite(value)


def _rewrite_json(text: str, rewrite: Rewrite) -> str:
    """Rewrite the values inside JSON, so that it stays JSON and escapes hide nothing."""

    def walk(value: Any, label: str = "") -> Any:
        if isinstance(value, dict):
            return {rewrite(key): walk(child, _label(key)) for key, child in value.items()}
        if isinstance(value, list):
            return [walk(child, label) for child in value]
        if isinstance(value, str) and _is_object(value):
            return _rewrite_json(value, rewrite)  # a call's arguments are JSON within JSON
        # The key goes along as context: it is what marks a password or a bare phone number.
        after = rewrite(labelled := f"{label}{value}")
        if after == labelled:
            return value
        return after.split(": ", 1)[-1] if label else after

    before = json.loads(text)
    after = walk(before)
    return text if after == before else json.dumps(after, sort_keys=True, ensure_ascii=False)


def _label(key: str) -> str:
    return key.replace("_", " ").replace(":", " ") + ": "


def _is_object(text: str) -> bool:
    try:
        return text.lstrip().startswith("{") and isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
