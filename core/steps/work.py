"""A data stage's work, a piece at a time. A piece's result is kept, and found again by content."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from headwater.compute.workers import run_each
from headwater.progress import Progress
from headwater.records.chunks import HASHES, Chunk, as_parquet, by_chunk
from headwater.records.row_hashes import row_hashes
from headwater.records.schema import DECISIONS, SCHEMA, conform
from headwater.steps.accounting import require_reasons
from headwater.steps.contract import Attempt, Context

Frames = Mapping[str, pl.DataFrame]  # by name. `rows` and `decisions` are as a stage gives them
Task = Callable[..., Frames]  # of a piece's rows, and of whatever else its job holds

_ROWS = "rows.parquet"


@dataclass(frozen=True)
class Done:
    """What a task made of each piece."""

    chunks: list[Chunk]  # its `rows`, or the piece that it was given
    folders: list[Path]

    def table(self, name: str, *columns: str) -> pl.DataFrame:
        """All the pieces' frames of this name, with the number of each row's `piece`."""
        return pl.concat(
            pl.read_parquet(
                folder / f"{name}.parquet", columns=list(columns) or None, glob=False
            ).with_columns(piece=pl.lit(at, pl.Int32))
            for at, folder in enumerate(self.folders)
        )

    def column(self, name: str, column: str) -> pl.Series:
        files = [folder / f"{name}.parquet" for folder in self.folders]
        return pl.scan_parquet(files, glob=False).select(column).collect().to_series()


class Work:
    def __init__(self, context: Context, attempt: Attempt, about: Any, rows: int) -> None:
        """`about` is all that the tasks depend on besides their jobs. Few `rows` are redone."""
        self._context, self._about = context, about
        self._is_large = rows > context.settings.compute.piece_rows
        self._parts = attempt.intermediates if self._is_large else attempt.intermediates.unstored()

    def once(self) -> "Work":
        """For results that are not worth keeping, or that depend on more than can be said."""
        work = copy(self)
        work._parts = self._parts.unstored()
        return work

    def map(
        self,
        doing: str,
        task: Task,
        pieces: Sequence[Chunk],
        *more: Iterable[Any],
        here: bool = False,
    ) -> Done:
        """Like `map`. `here` keeps the task in this process, for one that holds a model."""
        jobs = list(zip(pieces, *more, strict=True))
        recipes = [self._recipe(doing, *job) for job in jobs]
        found = {at: own for at, recipe in enumerate(recipes) if (own := self._parts.find(recipe))}
        missing = [at for at in range(len(jobs)) if at not in found]
        compute = None if here or not self._is_large else self._context.settings.compute
        contents = ((pieces[at].path.read_bytes(), *jobs[at][1:]) for at in missing)
        progress = Progress(doing, len(missing))
        for at, files in zip(
            missing, run_each(compute, doing, partial(_perform, task), contents), strict=True
        ):
            found[at] = self._parts.keep(recipes[at], files)
            progress.advance()
        folders, checksum = (
            [found[at] for at in range(len(jobs))],
            self._context.workspace.store.checksum,
        )
        made = [
            Chunk(path, checksum(path)) if (path := folder / _ROWS).exists() else piece
            for folder, piece in zip(folders, pieces, strict=True)
        ]
        return Done(made, folders)

    def remember(self, doing: str, piece: Chunk, frames: Frames) -> None:
        """A result that was worked out elsewhere."""
        self._parts.keep(self._recipe(doing, piece), _files(frames))

    def recall(self, doing: str, pieces: Sequence[Chunk], name: str) -> dict[int, pl.DataFrame]:
        found = enumerate(self._parts.find(self._recipe(doing, piece)) for piece in pieces)
        return {
            at: pl.read_parquet(own / f"{name}.parquet", glob=False) for at, own in found if own
        }

    def without(self, pieces: Sequence[Chunk], unwanted: pl.DataFrame) -> list[Chunk]:
        """`unwanted` has the `id` and the `piece` of each row to leave out."""
        each = list(by_chunk(unwanted.select("id", "piece"), len(pieces)))
        touched = [at for at, own in enumerate(each) if own.height]
        done = self.map(
            "Dropping rows", _drop, [pieces[at] for at in touched], [each[at] for at in touched]
        )
        replaced = dict(zip(touched, done.chunks, strict=True))
        return [replaced.get(at, piece) for at, piece in enumerate(pieces)]

    def _recipe(self, doing: str, *job: Any) -> list[Any]:
        return [doing, self._about, pl.__version__, list(map(_identity, job))]


def _perform(task: Task, piece: bytes, *more: Any) -> dict[str, bytes]:
    frames = task(before := pl.read_parquet(piece), *more)
    if "rows" in frames and "problem" not in before.columns:  # which only a snapshot has
        joining = (own for own in more if isinstance(own, pl.DataFrame) and own.schema == SCHEMA)
        decisions = frames.get("decisions", DECISIONS.to_frame())
        require_reasons(pl.concat([before, *joining]), frames["rows"], decisions)
    return _files(frames)


def _files(frames: Frames) -> dict[str, bytes]:
    files = {f"{name}.parquet": as_parquet(own) for name, own in frames.items() if name != "rows"}
    if "rows" in frames:
        rows = conform(frames["rows"]).sort("id")
        files |= {_ROWS: as_parquet(rows), f"rows{HASHES}": row_hashes(rows)}
    return files


def _drop(rows: pl.DataFrame, unwanted: pl.DataFrame) -> Frames:
    return {"rows": rows.join(unwanted, on="id", how="anti")}


def _identity(value: Any) -> Any:
    if isinstance(value, Chunk):
        return value.checksum
    if isinstance(value, pl.DataFrame):  # `by_chunk` has put it in order
        return hashlib.sha256(as_parquet(value)).hexdigest()
    return value
