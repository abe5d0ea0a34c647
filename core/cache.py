"""Expensive per-text results, kept by content. The cache can be deleted at any time."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from headwater.hashing import digest, digest_file

Item = TypeVar("Item")


class Cache:
    def __init__(self, path: Path) -> None:
        self.path = path

    def fetch(
        self,
        recipe: str,
        items: Sequence[Item],
        compute: Callable[[list[Item]], Iterable[tuple[Item, bytes]]],
    ) -> list[bytes]:
        """Each item's value, computing those that are missing once each.

        `recipe` names everything but the item that a value depends on. `compute` may yield in any
        order; each value is kept as it arrives, so an interrupted run loses none.
        """
        keys = [digest(item) for item in items]
        with closing(self._connect()) as db:
            values, missing = {}, []
            for key, item in dict(zip(keys, items, strict=True)).items():
                query = "select value from cache where recipe = ? and key = ?"
                if found := db.execute(query, (recipe, key)).fetchone():
                    values[key] = found[0]
                else:
                    missing.append(item)
            for item, value in compute(missing) if missing else ():
                key = digest(item)
                db.execute("insert or replace into cache values (?, ?, ?)", (recipe, key, value))
                values[key] = value
        return [values[key] for key in keys]

    def digest_file(self, path: Path) -> str:
        """A file's SHA-256, read again only when the file has been touched."""
        stat = path.stat()
        stamp = [str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        [value] = self.fetch("file", [stamp], lambda _: [(stamp, digest_file(path).encode())])
        return value.decode()

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(self.path, timeout=60, isolation_level=None)
        db.executescript(
            """
            pragma journal_mode = wal;
            pragma synchronous = normal;
            pragma secure_delete = on;
            create table if not exists cache (
                recipe text, key text, value blob, primary key (recipe, key)
            );
            """
        )
        return db
