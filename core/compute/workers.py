"""Call one function on many arguments: in this process, in several, or on a cluster."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from headwater.compute.cluster import on_ray
from headwater.errors import HeadwaterError, quoting_nothing
from headwater.settings.deployment import Compute

Result = TypeVar("Result")

_MOST = 8  # workers, since each holds a piece in memory


def run_each(
    settings: Compute | None,
    doing: str,
    function: Callable[..., Result],
    jobs: Iterable[tuple[Any, ...]],
) -> Iterator[Result]:
    """The results in order, with few jobs ahead of them. Without `settings` it all happens here."""
    first = list(islice(jobs := iter(jobs), 2))
    jobs, count = chain(first, jobs), settings and (settings.workers or min(_cores(), _MOST))
    if settings and settings.ray and len(first) > 1:
        yield from on_ray(settings, doing, function, jobs)
        return
    if not count or count == 1 or len(first) < 2:  # starting a process would cost more than the job
        yield from (function(*job) for job in jobs)
        return
    for result in _in_processes(count, partial(quoting_nothing, doing, function), jobs):
        if isinstance(result, HeadwaterError):
            raise result
        yield result


def _in_processes(
    count: int, function: Callable[..., Any], jobs: Iterator[tuple[Any, ...]]
) -> Iterator[Any]:
    """loky's, since Python's own would run the user's script again in each."""
    from joblib.externals.loky import BrokenProcessPool, get_reusable_executor

    threads = dict.fromkeys(
        ["POLARS_MAX_THREADS", "OMP_NUM_THREADS"], str(max(1, _cores() // count))
    )
    pool = get_reusable_executor(count, timeout=10, env=threads)
    waiting = [pool.submit(function, *job) for job in islice(jobs, count + 1)]
    try:
        while waiting:
            result = waiting.pop(0).result()
            waiting += [pool.submit(function, *job) for job in islice(jobs, 1)]
            yield result
    except BrokenProcessPool:
        raise HeadwaterError(
            "A worker process was killed, perhaps for lack of memory. Run again: finished pieces"
            " are kept. Lower compute.workers or compute.piece_rows if it recurs."
        ) from None
    finally:
        for future in waiting:
            future.cancel()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
