"""Expensive per-text results, kept by content. The cache can be deleted at any time."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar, cast

from headwater.hashing import digest, digest_file

Item = TypeVar("Item")
Owners = Sequence[Collection[str]]  # for each item, the ids of the rows that it comes from

_FILES = "file"
_SCHEMA = """
    pragma journal_mode = wal;
    pragma synchronous = normal;
    pragma secure_delete = on;
    create table if not exists cache (recipe text, key text, value blob, primary key (recipe, key));
    create table if not exists owners (key text, row text, primary key (key, row)) without rowid;
"""


class Cache:
    def __init__(self, path: Path | None = None) -> None:
        """Without a path, nothing is written to disk."""
        self.path = path
        self._memory = None if path else sqlite3.connect(":memory:", isolation_level=None)

    def fetch(
        self,
        recipe: str,
        items: Sequence[Item],
        compute: Callable[[list[Item]], Iterable[tuple[Item, bytes]]],
        owners: Owners = (),
    ) -> list[bytes]:
        """Each item's value, computing those that are missing once each.

        `recipe` names everything but the item that a value depends on. `compute` may yield in any
        order; each value is kept as it arrives, so an interrupted run loses none.
        """
        return cast(list[bytes], self.fetch_some(recipe, items, compute, owners))

    def fetch_some(
        self,
        recipe: str,
        items: Sequence[Item],
        compute: Callable[[list[Item]], Iterable[tuple[Item, bytes]]],
        owners: Owners = (),
    ) -> list[bytes | None]:
        """The same, where `compute` may pass over an item. That one gives None."""
        keys = [digest(item) for item in items]
        with self._connect() as db:
            if owners:
                claims = (
                    (key, row) for key, rows in zip(keys, owners, strict=True) for row in rows
                )
                db.execute("begin immediate")
                with db:
                    db.executemany("insert or ignore into owners values (?, ?)", claims)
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
        return [values.get(key) for key in keys]

    def forget(self, rows: Iterable[str]) -> int:
        """Overwrite whatever came from these rows, or from nobody knows where, and count it."""
        with self._connect() as db:
            db.execute("begin immediate")
            with db:
                db.execute("create temp table gone (row text primary key)")
                db.executemany("insert or ignore into gone values (?)", ((row,) for row in rows))
                db.execute(
                    "delete from owners where key in (select key from owners where row in gone)"
                )
                count = db.execute(
                    "delete from cache where recipe <> ? and key not in (select key from owners)",
                    (_FILES,),
                ).rowcount
                db.execute("drop table gone")
            db.execute("pragma wal_checkpoint(truncate)")
        return count

    def digest_file(self, path: Path) -> str:
        """A file's SHA-256, read again only when the file has been touched."""
        stat = path.stat()
        stamp = [str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        [value] = self.fetch(_FILES, [stamp], lambda _: [(stamp, digest_file(path).encode())])
        return value.decode()

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        if self._memory:
            yield self._memory.executescript(_SCHEMA).connection
        elif self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as db:
                yield db.executescript(_SCHEMA).connection
