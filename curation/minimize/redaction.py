"""Replace personal data with placeholders that are consistent throughout a record."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from headwater.curation.minimize.rules import TYPES, Span
from headwater.hashing import canonical
from headwater.records import CONVERSATION, DECISIONS, SCHEMA, Row, opening_prompt, to_frame
from headwater.steps.contract import Rows

Detector = Callable[[str], Sequence[Span]]
Rewrite = Callable[[str], str]

_NUMBER_IN_PLACEHOLDER = re.compile(rf"\[({'|'.join(TYPES)})_\d+\]")
_TEXT_COLUMNS = [*CONVERSATION, "tools", "segment"]


class _Placeholders:
    """One record's replacements: the same value always gets the same one."""

    def __init__(self, detect: Detector) -> None:
        self._detect = detect
        self._known: dict[tuple[str, str], str] = {}
        self.counts: Counter[str] = Counter()  # distinct values, by type

    def __call__(self, text: str) -> str:
        # Replacing one value can expose its neighbour, as when two numbers stand side by side.
        while spans := self._detect(text):
            pieces, position = [], 0
            for span in spans:
                pieces += [
                    text[position : span.start],
                    self._for(span, text[span.start : span.end]),
                ]
                position = span.end
            text = "".join([*pieces, text[position:]])
        return text

    def _for(self, span: Span, value: str) -> str:
        if span.type != "SECRET":
            value = value.lower() if span.type == "EMAIL" else re.sub(r"\W", "", value.lower())
        if (span.type, value) not in self._known:
            self.counts[span.type] += 1
            self._known[span.type, value] = f"[{span.type}_{self.counts[span.type]}]"
        return self._known[span.type, value]


def minimize(rows: pl.DataFrame, detect: Detector) -> Rows:
    kept, changes, decisions = [], set(), []
    found: Counter[str] = Counter()
    for row in rows.iter_rows(named=True):
        redacted, counts = redact(row, detect)
        found += counts
        if counts and row["kind"] == "pair" and _outline(redacted["a"]) == _outline(redacted["b"]):
            decisions.append({"id": row["id"], "reason": "identical_after_minimizing"})
        else:
            kept.append(redacted)
            changes |= {row["id"]} if counts else set()
    # Prompts that differed only in personal data are now one prompt, perhaps on both sides.
    frame = to_frame(kept, SCHEMA)
    trained_on = frame.filter(split="train").select(opening_prompt()).to_series().implode()
    leaks = (pl.col("split") == "test") & opening_prompt().is_in(trained_on)
    decisions += [{"id": id_, "reason": "prompt_in_train"} for id_ in frame.filter(leaks)["id"]]
    frame = frame.filter(~leaks)
    decisions = [decision | {"action": "dropped"} for decision in decisions] + [
        {"id": id_, "action": "changed", "reason": "redacted"}
        for id_ in frame["id"]
        if id_ in changes
    ]
    metrics = {f"found.{name.lower()}": float(found[name]) for name in TYPES}
    return Rows(frame, to_frame(decisions, DECISIONS), metrics=metrics)


def redact(row: Row, detect: Detector) -> tuple[Row, Counter[str]]:
    """The row with placeholders, and how many distinct values of each type it held."""
    placeholders = _Placeholders(detect)
    # Sides are numbered in the order of their text. Otherwise the numbers would betray the label,
    # and a reversed vote would no longer be the same comparison.
    sides = sorted("ab", key=lambda side: canonical(row[side]))
    order = ["tools", "prompt", *sides, "segment"]
    return row | {
        name: _rewrite(name, row[name], placeholders) for name in order
    }, placeholders.counts


def count_findings(rows: pl.DataFrame, detect: Detector) -> pl.Series:
    texts = rows.select(_TEXT_COLUMNS).iter_rows(named=True)
    return pl.Series("findings", [redact(row, detect)[1].total() for row in texts], pl.Int64)


def _outline(messages: list[Row]) -> str:
    return _NUMBER_IN_PLACEHOLDER.sub(r"[\1]", json.dumps(messages))


def _rewrite(name: str, value: Any, rewrite: Rewrite) -> Any:
    if value is None or name in ("role", "score"):
        return value
    if name in CONVERSATION:
        return [{k: _rewrite(k, v, rewrite) for k, v in message.items()} for message in value]
    return _rewrite_json(value, rewrite) if name in ("tools", "tool_calls") else rewrite(value)


def _rewrite_json(text: str, rewrite: Rewrite) -> str:
    """Rewrite the values inside JSON, so that it stays JSON and escapes hide nothing."""

    def walk(value: Any, label: str = "") -> Any:
        if isinstance(value, dict):
            return {rewrite(key): walk(item, f"{key}: ") for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item, label) for item in value]
        if isinstance(value, str) and value.lstrip().startswith("{"):
            try:
                return _rewrite_json(value, rewrite)  # a call's arguments are JSON within JSON
            except (ValueError, RecursionError):
                pass
        # The key goes along as context: it is what marks a password or a bare phone number.
        labelled = f"{label}{value}"
        after = rewrite(labelled)
        return value if after == labelled else after.removeprefix(rewrite(label))

    before = json.loads(text)
    after = walk(before)
    return text if after == before else json.dumps(after, sort_keys=True, ensure_ascii=False)
