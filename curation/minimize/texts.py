"""Extract the texts of a record as a list, and put rewritten ones back."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise, starmap
from typing import Any

from headwater.curation.minimize.spans import NoAnswer
from headwater.records.schema import CONVERSATION, Row

Rewrite = Callable[[str], str]

COLUMNS = ("tools", *CONVERSATION, "segment")

_JSON_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\]|\\.)*+")(?P<colon>\s*:)?|(?P<number>-?[0-9][\w.+-]*)'
)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_FENCED_JSON = re.compile(r"(?<=```json\n)((?:(?!```).)++)", re.DOTALL)
_WORD_BREAK = re.compile(r"[_:]|(?<=[a-z])(?=[A-Z])")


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


def _rewrite(name: str, value: Any, rewrite: Rewrite, is_user: bool = False) -> Any:
    if value is None or name in ("role", "score", "weight"):
        return value
    if name in CONVERSATION:
        return [
            {
                k: _rewrite(k, v, rewrite, turn.get("role", "user") == "user")
                for k, v in turn.items()
            }
            for turn in value
        ]
    return _rewrite_text(value, rewrite if is_user else lambda text: rewrite(NoAnswer(text)), "")


def _rewrite_text(text: str, rewrite: Rewrite, label: str) -> str:
    """Rewrite a text whole or, where it is JSON or has a fenced block of it, value by value."""
    if _is_json(text):
        return _rewrite_json(text, rewrite)
    parts = _FENCED_JSON.split(text) if "```json" in text else []
    if len(parts) > 1 and all(map(_is_json, parts[1::2])):
        return "".join(_rewrite_text(part, rewrite, "") for part in parts)
    # The key goes along as context: it is what marks a password or a bare phone number.
    after = rewrite(label + text)
    return after.split(": ", 1)[-1] if label else after


def _rewrite_json(text: str, rewrite: Rewrite) -> str:
    """Rewrite JSON's keys and values in place, so that its layout and its types stay."""
    label = ""

    def replace(token: re.Match[str]) -> str:
        nonlocal label
        if token["number"]:
            after = _rewrite_text(token[0], rewrite, label)
            return token[0] if after == token[0] else _as_number(after, token[0])
        before = json.loads(token["string"])
        after = _rewrite_text(before, rewrite, "" if token["colon"] else label)
        if token["colon"]:
            label = _WORD_BREAK.sub(" ", before) + ": "
        if after == before:
            return token[0]
        return json.dumps(after, ensure_ascii=False) + (token["colon"] or "")

    return _JSON_TOKEN.sub(replace, text)


def _as_number(replacement: str, original: str) -> str:
    """Keep a number a number: a surrogate stays, `[CARD_2]` becomes 2 and "30-something" 30."""
    if _NUMBER.fullmatch(replacement) and ("." in replacement) == ("." in original):
        return replacement
    digits = re.search(r"[0-9]+", replacement.partition("[")[2] or replacement)
    return f"{int(digits[0]) if digits else 0}{'' if original.lstrip('-').isdigit() else '.0'}"


def _is_json(text: str) -> bool:
    try:
        return text.lstrip().startswith(("{", "[")) and json.loads(text) is not None
    except (ValueError, RecursionError):
        return False
