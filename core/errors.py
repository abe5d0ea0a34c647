"""Errors that are written for the user. Their messages never quote a row."""

import os
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class HeadwaterError(Exception):
    """A step failed. The message gives the cause and the remedy."""

    exit_status = 1


class InputError(HeadwaterError):
    """A file, a setting, a key or a model cannot be used."""

    exit_status = 2


class CheckError(HeadwaterError):
    """A blocking check failed, here or further up the graph."""


# Faults of the surroundings, which each library reports in its own way.
_CAUSES = {
    r"No space left on device|disk is full|Disk quota exceeded|SQLITE_IOERR_SHMSIZE": "the disk is"
    " full. Free some space, as `headwater gc` does, and run again. If even that has no room,"
    " delete .headwater/store/cache.db.",
    # Headwater checks its other SQLite files itself, and names them.
    r"sqlalchemy\.exc\.DatabaseError: [^\n]*(is malformed|is not a database)": "Dagster's list of"
    " past runs is damaged. Delete the folders history and schedules in .headwater/dagster.",
    r"\bMemoryError|Out of Memory Error|out of memory": "memory ran out. Lower compute.workers or"
    " the batch's size, and run again.",
    r"psycopg2\.(Operational|Interface)Error|AdminShutdown|DagsterPostgresException": "the"
    " PostgreSQL database does not answer. Check it and storage.database, and run again.",
    r"botocore\.\w+\.NoCredentialsError": "there are no credentials for the bucket. Set"
    " AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
    r"boto\w+\.[^\n]*An error occurred \((?P<code>\w+)\)": "the bucket's server said {code}. Check"
    " storage.bucket and your rights to it.",
    r"botocore\.\w+\.\w*(Connection|Timeout)\w*": "the bucket's server does not answer. Check it"
    " and storage.endpoint, and run again.",
}


def known_cause(report: str, doing: str) -> HeadwaterError | None:
    """From a failure's exception types and messages, none of which is repeated."""
    for pattern, cause in _CAUSES.items():
        if found := re.search(pattern, report):
            return HeadwaterError(f"{doing} failed, because {cause.format(**found.groupdict())}")
    return None


def without_text(error: Exception, doing: str) -> HeadwaterError:
    """Describe any failure safely: a library's own message may quote the data it choked on."""
    if os.environ.get("HEADWATER_DEBUG"):
        traceback.print_exception(error)
    if known := known_cause("\n".join(_chain(error)), doing):
        return known
    if isinstance(error, HeadwaterError):
        return type(error)(str(error))
    if isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        return HeadwaterError(f"{doing} failed: {error.strerror}{where}. Fix that and try again.")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return HeadwaterError(
        f"{doing} failed with {type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}."
        " The details may quote your data, so they are hidden; set HEADWATER_DEBUG=1 to see them."
    )


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise without_text(error, doing) from None


def quoting_nothing(doing: str, function: Callable[..., T], *arguments: Any) -> T | HeadwaterError:
    """For a worker. An error is a result, so that no engine logs what it quotes."""
    try:
        return function(*arguments)
    except Exception as error:
        return without_text(error, doing)


def _chain(error: BaseException | None) -> Iterator[str]:
    while error:
        if not isinstance(error, HeadwaterError):
            code = getattr(error, "sqlite_errorname", "")  # its message may be just "I/O error"
            yield f"{type(error).__module__}.{type(error).__name__}: {error} {code}"
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
