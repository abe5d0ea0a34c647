"""Errors that are written for the user. Their messages never quote a row."""

import os
import traceback
from pathlib import Path


class HeadwaterError(Exception):
    """A step failed. The message gives the cause and the remedy."""

    exit_status = 1


class InputError(HeadwaterError):
    """A file, a setting, a key or a model cannot be used."""

    exit_status = 2


class CheckError(HeadwaterError):
    """A blocking check failed, here or further up the graph."""


def without_text(error: Exception, doing: str) -> HeadwaterError:
    """Describe any failure safely: a library's own message may quote the data it choked on."""
    if os.environ.get("HEADWATER_DEBUG"):
        traceback.print_exception(error)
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
