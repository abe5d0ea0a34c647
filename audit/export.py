"""Write exports atomically, readable by their owner alone, and record them in the ledger."""

import csv
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from headwater.audit.formats import LAYOUTS, as_trl
from headwater.audit.project_inputs import require_not_input
from headwater.errors import CheckError, InputError
from headwater.hashing import digest, digest_file
from headwater.ledger.entries import Build, Export
from headwater.progress import log
from headwater.records.schema import Row, conform, version_of
from headwater.steps.contract import Context
from headwater.storage.store import replacing

Batch = TypeVar("Batch")
Batches = Callable[[], Iterable[Batch]]  # it may be called twice

FORMATS = (*LAYOUTS, "parquet", "csv")

_FORMULA = re.compile(r"'*[=+\-@]")
_ROLE_OF = {"prompt": "user"} | dict.fromkeys(["chosen", "rejected", "completion"], "assistant")


@dataclass(frozen=True)
class Written:
    """The facts about an exported file that its ledger entry records."""

    format: str
    sha256: str
    columns: list[str]
    count: int


def require_writable(context: Context, path: Path, force: bool) -> None:
    """Refuse a path that the project reads and, without `force`, one that holds anything."""
    require_not_input(context, path)
    if path.is_symlink() or (path.exists() and not (path.is_file() or path.is_dir())):
        raise InputError(f"{path} is a link or a device. Choose another path.")
    if not force and (path.is_file() or (path.is_dir() and any(path.iterdir()))):
        raise InputError(f"{path} exists. Choose another path, or overwrite it with --force.")


def require_no_erasure(context: Context) -> None:
    """Refuse to export rows during an erasure, when any version may still hold the erased ones."""
    if context.workspace.ledger.requests("erasing"):
        raise CheckError(
            "Refusing to export rows: an erasure has begun and is not finished. Wait for it, or"
            " complete it with `headwater erase`."
        )


def export_rows(frames: Batches[pl.DataFrame], path: Path, format: str | None = None) -> Written:
    """Write rows in `format`. The default follows the file's suffix, and is otherwise TRL."""
    format = format or _format_of(path)
    if format not in FORMATS:
        raise InputError(f"There is no such format. Use one of {', '.join(FORMATS)}.")

    def convert(rows: pl.DataFrame) -> list[Row]:
        return list(filter(None, map(LAYOUTS.get(format, as_trl), rows.iter_rows(named=True))))

    return write_objects(lambda: map(convert, frames()), path, format)


def export_version(
    context: Context, build: Build, path: Path, format: str | None, split: str | None
) -> int:
    """Write a data version, or one split of it, and record that. Return the number of rows."""
    chunks = context.chunks(build)

    def frames(*columns: str) -> Iterator[pl.DataFrame]:
        for rows in (conform(chunk.read(*columns)) for chunk in chunks):
            yield rows.filter(split=split) if split else rows

    ids = pl.concat(rows.select("id", "votes") for rows in frames("id", "votes", "split"))
    if split and ids.is_empty():
        raise InputError(f"{build.asset} has no rows in the split {split}. Export `relabelled`.")
    written = export_rows(frames, path, format)
    if left_out := ids.height - written.count:
        log.warning(f"Left out {left_out:,} rows that this format cannot hold.")
    record_export(context, build, path, rows=ids, written=written, split=split)
    return written.count


def write_objects(batches: Batches[list[Row]], path: Path, format: str | None = None) -> Written:
    """Write objects, with one batch in memory at a time."""
    format, columns, sizes = format or _format_of(path), dict[str, None](), list[int]()

    def noted() -> Iterator[list[Row]]:
        for batch in batches():
            columns.update(dict.fromkeys(_columns(batch)))
            sizes.append(len(batch))
            yield batch

    with writing(path) as draft:
        if format == "csv":  # the header takes a pass of its own
            write_csv(chain.from_iterable(batches()), draft, _columns(chain.from_iterable(noted())))
        elif format == "parquet":
            _write_parquet(noted(), draft)
        else:
            write_json_lines(chain.from_iterable(noted()), draft)
    return Written(format, digest_file(path), list(columns), sum(sizes))


def _columns(objects: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in objects for name in row))


def _format_of(path: Path) -> str:
    return {".csv": "csv", ".parquet": "parquet"}.get(path.suffix.lower(), "trl")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a private draft that replaces the file once it is complete."""
    with _explaining_failure(path), replacing(path) as draft:
        draft.touch(mode=0o600)
        yield draft


@contextmanager
def writing_folder(context: Context, path: Path, replace: bool = False) -> Iterator[Path]:
    """Yield a draft folder that is made private and moved to `path` once it is complete.

    Without `replace`, an existing folder may hold only names that the draft has too.
    """
    with _explaining_failure(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            yield draft
            written = [draft, *draft.rglob("*")]
            require_not_input(context, *(path / entry.relative_to(draft) for entry in written))
            for entry in written:
                entry.chmod(0o700 if entry.is_dir() else 0o600)
            if path.exists():
                if not (replace or all((draft / old.name).exists() for old in path.iterdir())):
                    raise InputError(f"{path} holds other files too. Choose another folder.")
                path.rename(Path(scratch, "earlier"))
            draft.rename(path)


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or "no such folder"
        raise InputError(f"Cannot write {path}: {cause}. Choose another path.") from None


def record_export(
    context: Context,
    build: Build,
    path: Path,
    identity: str | None = None,
    rows: pl.DataFrame | None = None,
    written: Written | None = None,
    **fields: Any,
) -> Export:
    """Record an export for traces and receipts. `rows` are those written, if it is no model."""
    workspace = context.workspace
    if rows is not None:
        rows = conform(rows).select("id", "votes")
        votes = rows.select("votes").explode("votes").unnest("votes").drop_nulls("id")
        ids = pl.concat([rows.select("id"), votes.select("id")]).unique().sort("id")
        table = digest([ids.columns, version_of(ids)])
        workspace.store.put_frame("tables", table, ids)
    else:
        table = build.tables["consumed"]
    entry = {"asset": build.asset, "build": build.number, "path": str(path.absolute())}
    entry |= {"rows": table, "identity": identity} | (asdict(written) if written else {})
    return workspace.ledger.append(Export.model_validate(entry | fields))


def write_json_lines(objects: Iterable[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in objects)


def _write_parquet(batches: Iterable[list[Row]], path: Path) -> None:
    """Write Parquet. Tools and tool calls have no fixed shape, so they become JSON text."""

    def encode(value: Any, name: str = "") -> Any:
        if name in ("tools", "tool_calls"):
            return json.dumps(value, ensure_ascii=False)
        if isinstance(value, dict):
            return {key: encode(child, key) for key, child in value.items()}
        return [encode(child) for child in value] if isinstance(value, list) else value

    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        scans = [pl.LazyFrame()]
        for number, batch in enumerate(filter(None, batches)):
            file = Path(folder, str(number))
            pl.DataFrame(map(encode, batch), infer_schema_length=None).write_parquet(file)
            scans.append(pl.scan_parquet(file, glob=False))
        with path.open("wb") as private:
            pl.concat(scans, how="diagonal_relaxed").sink_parquet(private)


def write_csv(objects: Iterable[Row], path: Path, columns: list[str] | None = None) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the BOM
        writer = csv.DictWriter(file, _columns(objects) if columns is None else columns)
        writer.writeheader()
        writer.writerows({name: _cell(name, row[name]) for name in row} for row in objects)


def _cell(column: str, value: Any) -> str:
    """Format a CSV cell: a single plain message as its text, and any other structure as JSON.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    if column in _ROLE_OF and isinstance(value, list) and len(value) == 1:
        text = value[0]["content"]
        is_plain = value[0] == {"role": _ROLE_OF[column], "content": text}
        if is_plain and text and not text.startswith(("[", "{", "Human:")) and "\0" not in text:
            value = text
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{value}" if _FORMULA.match(value) else value
