"""Write rows to a file, whole or not at all."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import polars as pl

from headwater.audit.formats import LAYOUTS, as_trl
from headwater.errors import InputError
from headwater.hashing import digest, digest_file
from headwater.ledger.entries import Build, Export
from headwater.records import Row, version_of
from headwater.steps.contract import Context
from headwater.store import replacing

FORMATS = (*LAYOUTS, "parquet", "csv")

_FORMULA = re.compile(r"'*[=+\-@]")
_ROLE_OF = {
    "prompt": "user",
    "chosen": "assistant",
    "rejected": "assistant",
    "completion": "assistant",
}


@dataclass(frozen=True)
class Written:
    format: str
    sha256: str
    columns: list[str]
    count: int


def export_rows(rows: pl.DataFrame, path: Path, format: str | None = None) -> Written:
    """Without a format, the file's ending decides, or else TRL."""
    format = format or {".csv": "csv", ".parquet": "parquet"}.get(path.suffix.lower(), "trl")
    if format not in FORMATS:
        raise InputError(f"There is no such format. Use one of {', '.join(FORMATS)}.")
    converted = map(LAYOUTS.get(format, as_trl), rows.iter_rows(named=True))
    objects = [found for found in converted if found is not None]
    write = {"csv": write_csv, "parquet": _write_parquet}.get(format, write_json_lines)
    with writing(path) as draft:
        write(objects, draft)
    columns = list(dict.fromkeys(name for item in objects for name in item))
    return Written(format, digest_file(path), columns, len(objects))


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    try:
        with replacing(path) as draft:
            yield draft
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or 'no such folder'}. Choose another place."
        ) from None


def record_export(
    context: Context,
    build: Build,
    path: Path,
    identity: str | None = None,
    rows: pl.DataFrame | None = None,
    written: Written | None = None,
) -> None:
    """So that a trace and a receipt can say where copies went. `rows` are given if not all did."""
    workspace = context.workspace
    if build.shelf == "rows":
        rows = context.rows(build) if rows is None else rows
        votes = rows.select("votes").explode("votes").unnest("votes").drop_nulls("id")
        ids = pl.concat([rows.select("id"), votes.select("id")]).unique().sort("id")
        table = digest([ids.columns, version_of(ids)])
        workspace.store.put_frame("tables", table, ids)
    else:
        table = build.tables["consumed"]
    facts = {"path": str(path.absolute()), "rows": table, "identity": identity}
    entry = (
        {"topic": build.topic, "build": build.number} | facts | (asdict(written) if written else {})
    )
    workspace.ledger.append(Export.model_validate(entry))


def write_json_lines(objects: Iterable[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(item, ensure_ascii=False) + "\n" for item in objects)


def _write_parquet(objects: list[Row], path: Path) -> None:
    """Tools and tool calls have no fixed shape, so they are JSON text."""

    def flat(value: Any, name: str = "") -> Any:
        if name in ("tools", "tool_calls"):
            return json.dumps(value, ensure_ascii=False)
        if isinstance(value, dict):
            return {key: flat(item, key) for key, item in value.items()}
        return [flat(item) for item in value] if isinstance(value, list) else value

    pl.DataFrame([flat(item) for item in objects], infer_schema_length=None).write_parquet(path)


def write_csv(objects: list[Row], path: Path) -> None:
    columns = list(dict.fromkeys(name for item in objects for name in item))
    with path.open(
        "w", encoding="utf-8-sig", newline=""
    ) as file:  # the mark tells Excel it is UTF-8
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(
            {name: _cell(name, value) for name, value in item.items()} for item in objects
        )


def _cell(column: str, value: Any) -> str:
    """One plain message is its text, and anything else JSON. A formula gets an apostrophe."""
    if column in _ROLE_OF and isinstance(value, list) and len(value) == 1:
        text = value[0]["content"]
        is_plain = value[0] == {"role": _ROLE_OF[column], "content": text}
        if is_plain and text and not text.startswith(("[", "{", "Human:")) and "\0" not in text:
            value = text
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) else value
