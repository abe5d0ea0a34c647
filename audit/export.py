"""Write rows as TRL's conversational JSON Lines."""

import json
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from headwater.errors import InputError
from headwater.records import Row
from headwater.store import replacing


def write_json_lines(objects: Iterable[Row], path: Path) -> None:
    try:
        with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(item, ensure_ascii=False) + "\n" for item in objects)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def export_rows(rows: pl.DataFrame, path: Path) -> None:
    write_json_lines(map(as_trl, rows.iter_rows(named=True)), path)


def as_trl(row: Row) -> Row:
    prompt, a, b = (_messages(row[name]) for name in ("prompt", "a", "b"))
    label, original = row["label"], row["original_label"]
    if row["kind"] == "pair":
        chosen, rejected = (a, b) if label >= 0.5 else (b, a)
        body: Row = {"prompt": prompt, "chosen": chosen, "rejected": rejected}
    elif row["kind"] == "rating":
        body = {"prompt": prompt, "completion": a, "label": label > 0.5}
    else:
        body = {"messages": prompt + a}
    optional = {
        "tools": row["tools"] and json.loads(row["tools"]),
        "split": row["split"],
        "relabelled": None if original is None else original != label,
    }
    return {"id": row["id"]} | body | {k: v for k, v in optional.items() if v is not None}


def _messages(messages: list[Row]) -> list[Row]:
    return [
        {"role": m["role"], "content": m["content"]}
        | ({"tool_calls": json.loads(m["tool_calls"])} if m["tool_calls"] else {})
        for m in messages
    ]
