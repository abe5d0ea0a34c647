"""Call one function on many arguments: in this process, in worker processes, or on Ray."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config

from headwater.compute.cluster import Job, on_ray
from headwater.errors import HeadwaterError, result_or_error
from headwater.settings.deployment import Compute

Result = TypeVar("Result")

_MAX_DEFAULT_WORKERS = 8  # each holds a chunk in memory


def run_each(
    settings: Compute | None, activity: str, function: Callable[..., Result], jobs: Iterable[Job]
) -> Iterator[Result]:
    """Yield `function(*job)` for each job, in order. Without `settings`, run in this process."""
    jobs = iter(jobs)
    first_two = list(islice(jobs, 2))
    jobs = chain(first_two, jobs)
    if settings and len(first_two) > 1:  # for one job, a process would cost more than it saves
        if settings.ray:
            return on_ray(settings, activity, function, jobs)
        if (workers := settings.workers or min(cpu_count(), _MAX_DEFAULT_WORKERS)) > 1:
            calls = (delayed(result_or_error)(activity, function, *job) for job in jobs)
            return _in_processes(workers, calls)
    return (function(*job) for job in jobs)


def _in_processes(workers: int, calls: Iterator[Any]) -> Iterator[Any]:
    """Run the calls a batch at a time, one batch ahead of the caller, so that memory is bounded."""
    batches = iter(lambda: list(islice(calls, workers)), [])
    started = (_parallel(workers)(batch) for batch in batches)
    running: deque[Generator[Any]] = deque()
    try:
        running.extend(islice(started, 2))
        while running:
            for result in running[0]:
                if isinstance(result, HeadwaterError):
                    raise result
                yield result
            running.popleft()
            running.extend(islice(started, 1))
    except BrokenExecutor:
        raise HeadwaterError(
            "A worker process was killed, perhaps for lack of memory. Run again: finished chunks"
            " are kept. Lower compute.workers or compute.piece_rows if it recurs."
        ) from None
    finally:
        for results in running:  # let them finish: cancelling races with joblib's own thread
            with suppress(Exception):
                deque(results, maxlen=0)


def _parallel(workers: int) -> Any:
    """Configure joblib's pool, which unlike Python's does not rerun the user's script."""
    threads = max(1, cpu_count() // workers)
    limit_polars = {"initializer": os.putenv, "initargs": ("POLARS_MAX_THREADS", str(threads))}
    with parallel_config("loky", inner_max_num_threads=threads, idle_worker_timeout=10):
        # Without `max_nbytes=None`, joblib would pass large arrays through temporary files.
        return Parallel(workers, return_as="generator", max_nbytes=None, **limit_polars)
