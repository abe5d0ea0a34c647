"""Open the project's SQLite files, and say which one is damaged."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from headwater.errors import HeadwaterError

_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


@contextmanager
def open_sqlite(path: Path, remedy: str, options: str = "") -> Iterator[sqlite3.Connection]:
    """Connect in autocommit mode. Damage that shows meanwhile is reported with `remedy`.

    `options` are SQLite's URI parameters, such as `mode=ro`.
    """
    uri = f"{path.absolute().as_uri()}?{options}"
    try:
        with closing(sqlite3.connect(uri, timeout=60, isolation_level=None, uri=True)) as db:
            yield db
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith(_DAMAGED):
            raise damaged(path, remedy) from None
        raise


def damaged(path: Path, remedy: str) -> HeadwaterError:
    return HeadwaterError(f"{path} is damaged. {remedy}")
