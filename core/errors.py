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


# Faults of the environment, by a pattern that matches how each library reports them.
_CAUSES = {
    r"No space left on device|disk is full|Disk quota exceeded|SQLITE_IOERR_SHMSIZE": "the disk is"
    " full. Free some space, as `headwater gc` does, and run again. If that fails too,"
    " delete .headwater/store/cache.db.",
    # Headwater checks its other SQLite files itself, and names them.
    r"sqlalchemy\.exc\.DatabaseError: [^\n]*(is malformed|is not a database)": "Dagster's list of"
    " past runs is damaged. Delete the folders history and schedules in .headwater/dagster.",
    r"\bMemoryError|Out of Memory Error|out of memory": "memory ran out. Lower compute.workers or,"
    " in training, policy.max_length. A large policy fits with policy.load_in_4bit = true.",
    r"psycopg2\.(Operational|Interface)Error|AdminShutdown|DagsterPostgresException": "the"
    " PostgreSQL database does not answer. Check it and storage.database, and run again.",
    r"MlflowException: [^\n]*error code 401|HTTPError: 401[^\n]*mlflow": "the MLflow server did not"
    " let you in. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or"
    " MLFLOW_TRACKING_TOKEN.",
    r"MlflowException: [^\n]*error code 403|RestException: PERMISSION_DENIED|HTTPError: 403[^\n]*"
    r"mlflow": "the MLflow server denied permission. Ask for the right to manage the project's"
    " experiment and models, or give the project another `name`.",
    r"MlflowException: API request to": "the MLflow server does not answer as one should. Check it"
    " and tracking.uri, and run again.",
    r"botocore\.\w+\.NoCredentialsError": "there are no credentials for the bucket. Set"
    " AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
    r"boto\w+\.[^\n]*An error occurred \((?P<code>\w+)\)": "the bucket's server said {code}. Check"
    " storage.bucket and your rights to it.",
    r"botocore\.\w+\.\w*(Connection|Timeout)\w*": "the bucket's server does not answer. Check it"
    " and storage.endpoint, and run again.",
}


def known_cause(report: str, activity: str) -> HeadwaterError | None:
    """Recognize a common fault in a failure's exception types and messages, quoting none."""
    for pattern, cause in _CAUSES.items():
        if match := re.search(pattern, report):
            return HeadwaterError(f"{activity} failed, because {cause.format(**match.groupdict())}")
    return None


def without_text(error: Exception, activity: str) -> HeadwaterError:
    """Convert any error to one that is safe to show: a library's message may quote the data."""
    if os.environ.get("HEADWATER_DEBUG"):
        traceback.print_exception(error)
    if known := known_cause("\n".join(_describe_chain(error)), activity):
        return known
    if isinstance(error, HeadwaterError):
        return type(error)(str(error))
    if isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        return HeadwaterError(f"{activity} failed: {error.strerror}{where}. Fix that and retry.")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    location = f"{Path(frame.filename).name}:{frame.lineno}"
    return HeadwaterError(
        f"{activity} failed with {type(error).__name__} at {location}. The details may quote your"
        " data, so they are hidden; set HEADWATER_DEBUG=1 to see them."
    )


@contextmanager
def explained(activity: str) -> Iterator[None]:
    """Re-raise any error from the block as one that quotes no data."""
    try:
        yield
    except Exception as error:
        raise without_text(error, activity) from None


def result_or_error(activity: str, function: Callable[..., T], *args: Any) -> T | HeadwaterError:
    """Call a function in a worker, returning any error so that no engine logs what it quotes."""
    try:
        return function(*args)
    except Exception as error:
        return without_text(error, activity)


def _describe_chain(error: BaseException | None) -> Iterator[str]:
    while error:
        if not isinstance(error, HeadwaterError):
            code = getattr(error, "sqlite_errorname", "")  # its message may be just "I/O error"
            yield f"{type(error).__module__}.{type(error).__name__}: {error} {code}"
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
