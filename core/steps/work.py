"""Map a data stage's task over chunks of rows, in parallel, caching each result by content."""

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
from headwater.records.chunks import HASHES, Chunk, as_parquet, by_chunk, concat_numbered
from headwater.records.row_hashes import row_hashes
from headwater.records.schema import DECISIONS, SCHEMA, conform, upgraded
from headwater.steps.accounting import require_changes_explained
from headwater.steps.contract import Attempt, Context

Frames = Mapping[str, pl.DataFrame]  # by name. `rows` and `decisions` are as in `contract.Rows`
Task = Callable[..., Frames]  # takes a chunk's rows, then that chunk's other arguments
PerChunk = Iterable[Any]  # one argument for each chunk

_ROWS = "rows.parquet"


@dataclass(frozen=True)
class MapResult:
    """The frames that a task returned for each chunk."""

    chunks: list[Chunk]  # its `rows`, or the input chunk if it returned none
    folders: list[Path]  # one for each chunk, with a Parquet file for each frame

    def table(self, name: str, *columns: str) -> pl.DataFrame:
        """Concatenate the frames of this name, with each row's chunk number in `chunk`."""
        return concat_numbered([folder / f"{name}.parquet" for folder in self.folders], columns)

    def column(self, name: str, column: str) -> pl.Series:
        files = [folder / f"{name}.parquet" for folder in self.folders]
        return pl.scan_parquet(files, glob=False).select(column).collect().to_series()


class Work:
    """Runs a step's tasks on chunks, so that a changed row repeats only its chunk's work.

    `parameters` is all that the tasks depend on besides their arguments. If the step's `rows` fit
    one chunk, the tasks run in this process and nothing is cached.
    """

    def __init__(self, context: Context, attempt: Attempt, parameters: Any, rows: int) -> None:
        self._context, self._parameters = context, parameters
        self._is_large = rows > context.settings.compute.piece_rows
        self._cache = attempt.intermediates if self._is_large else attempt.intermediates.unstored()

    def once(self) -> "Work":
        """Return a copy that caches nothing, for tasks that are cheap or have hidden inputs."""
        work = copy(self)
        work._cache = self._cache.unstored()
        return work

    def map(
        self, label: str, task: Task, chunks: Sequence[Chunk], *args: PerChunk, here: bool = False
    ) -> MapResult:
        """Call `task` on each chunk's rows and the matching element of each of `args`.

        `label` names the task in progress reports and in cache keys. `here` keeps it in this
        process, which suits a task that holds a model.
        """
        jobs = list(zip(chunks, *args, strict=True))
        keys = [self._cache_key(label, *job) for job in jobs]
        folders = {n: folder for n, key in enumerate(keys) if (folder := self._cache.find(key))}
        missing = [number for number in range(len(jobs)) if number not in folders]
        loaded_jobs = ((chunks[number].content(), *jobs[number][1:]) for number in missing)
        compute = self._context.settings.compute if self._is_large and not here else None
        results = run_each(compute, label, partial(_perform, task), loaded_jobs)
        progress = Progress(label, len(missing))
        for number, files in zip(missing, results, strict=True):
            folders[number] = self._cache.keep(keys[number], files)
            progress.advance()
        outputs = list(chunks)
        for number, folder in folders.items():
            if (path := folder / _ROWS).exists():
                outputs[number] = Chunk(path, self._context.workspace.store.checksum(path))
        return MapResult(outputs, [folders[number] for number in range(len(jobs))])

    def remember(self, label: str, chunk: Chunk, frames: Frames) -> None:
        """Cache a chunk's result that was computed outside `map`."""
        self._cache.keep(self._cache_key(label, chunk), _serialize(frames))

    def recall(self, label: str, chunks: Sequence[Chunk], name: str) -> dict[int, pl.DataFrame]:
        """Read the cached frame of this name for each chunk that has one, by chunk number."""
        return {
            number: pl.read_parquet(folder / f"{name}.parquet", glob=False)
            for number, chunk in enumerate(chunks)
            if (folder := self._cache.find(self._cache_key(label, chunk)))
        }

    def without(self, chunks: Sequence[Chunk], unwanted: pl.DataFrame) -> list[Chunk]:
        """Drop the rows that `unwanted` lists by `id` and `chunk`, rewriting only their chunks."""
        per_chunk = enumerate(by_chunk(unwanted.select("id", "chunk"), len(chunks)))
        ids = {number: frame for number, frame in per_chunk if frame.height}
        result = self.map("Dropping rows", _drop, [chunks[number] for number in ids], ids.values())
        rewritten = dict(zip(ids, result.chunks, strict=True))
        return [rewritten.get(number, chunk) for number, chunk in enumerate(chunks)]

    def _cache_key(self, label: str, *job: Any) -> list[Any]:
        return [label, self._parameters, pl.__version__, list(map(_content_key, job))]


def _perform(task: Task, parquet: bytes, *args: Any) -> dict[str, bytes]:
    """Run a task on one chunk, and verify that it gave a reason for every row that it changed."""
    before = upgraded(pl.read_parquet(parquet))
    frames = task(before, *args)
    is_snapshot = "problem" in before.columns  # raw lines, which are not yet rows to compare with
    if "rows" in frames and not is_snapshot:
        incoming = (arg for arg in args if isinstance(arg, pl.DataFrame) and arg.schema == SCHEMA)
        decisions = frames.get("decisions", DECISIONS.to_frame())
        require_changes_explained(pl.concat([before, *incoming]), frames["rows"], decisions)
    return _serialize(frames)


def _serialize(frames: Frames) -> dict[str, bytes]:
    files = {f"{name}.parquet": as_parquet(frames[name]) for name in frames if name != "rows"}
    if "rows" in frames:
        rows = conform(frames["rows"]).sort("id")
        files |= {_ROWS: as_parquet(rows), f"rows{HASHES}": row_hashes(rows)}
    return files


def _drop(rows: pl.DataFrame, unwanted: pl.DataFrame) -> Frames:
    return {"rows": rows.join(unwanted, on="id", how="anti")}


def _content_key(argument: Any) -> Any:
    if isinstance(argument, Chunk):
        return argument.checksum
    if isinstance(argument, pl.DataFrame):  # `by_chunk` has sorted it, so equal rows hash alike
        return hashlib.sha256(as_parquet(argument)).hexdigest()
    return argument
