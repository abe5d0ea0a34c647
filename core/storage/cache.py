"""Expensive per-text results, kept by content. The cache can be deleted at any time."""

import operator
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

from headwater.errors import HeadwaterError
from headwater.hashing import digest, digest_file
from headwater.storage.sqlite_files import open_sqlite

Item = TypeVar("Item")
Owners = Sequence[Collection[str]]  # for each item, the ids of the rows that it comes from

_FILES = "file"
_REMEDY = "Delete it. It is only a cache, and runs fill it again."
_SELECTED = "select distinct recipe, key from owners where row in selected"
_SCHEMA = """
    pragma journal_mode = wal;
    pragma synchronous = normal;
    create table if not exists cache (recipe text, key text, value blob, primary key (recipe, key));
    create table if not exists owners (
        recipe text, key text, row text, primary key (recipe, key, row)
    ) without rowid;
"""


class Cache:
    def __init__(self, path: Path | None = None, read_only: bool = False) -> None:
        """Without a path, or with `read_only`, nothing is written to disk."""
        if read_only and path and not path.exists():
            path = None
        self.path, self._read_only = path, read_only and path is not None
        self.computed = self.found = 0  # values, since it was opened
        self._memory = None if path else sqlite3.connect(":memory:", isolation_level=None)
        # Calls a `compute` that can be pickled. A cluster puts its own way here.
        self.spread: Callable[[Any, list[Any]], Iterable[Any]] = operator.call

    def __reduce__(self) -> tuple[Any, ...]:
        """What holds a cache may be sent to a worker. The cache stays here."""
        return Cache, ()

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

        A value without `owners` goes at every erasure. That suits whatever a tuned model had a
        hand in, since it may stem from any row that the model learned from.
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
            if owners and not self._read_only:
                owned = zip(keys, owners, strict=True)
                claims = ((recipe, key, row) for key, rows in owned for row in rows)
                db.execute("begin immediate")
                with db:
                    db.executemany("insert or ignore into owners values (?, ?, ?)", claims)
            values, missing = {}, []
            for key, item in dict(zip(keys, items, strict=True)).items():
                query = "select value from cache where recipe = ? and key = ?"
                if found := db.execute(query, (recipe, key)).fetchone():
                    values[key] = found[0]
                else:
                    missing.append(item)
            if recipe != _FILES:
                self.computed, self.found = self.computed + len(missing), self.found + len(values)
            for item, value in compute(missing) if missing else ():
                key = digest(item)
                if not self._read_only:
                    db.execute("replace into cache values (?, ?, ?)", (recipe, key, value))
                values[key] = value
        return [values.get(key) for key in keys]

    def count_from(self, rows: Iterable[str]) -> int:
        with self._selecting(rows) as db:
            return len(db.execute(_SELECTED).fetchall())

    def forget(self, rows: Iterable[str]) -> int:
        """Destroy whatever came from these rows, or from nobody knows where, and count it.

        If the disk has no room to rewrite the cache, all of it is deleted instead.
        """
        try:
            return self._rewrite_without(rows)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise
        with self._connect() as db:
            [(count,)] = db.execute("select count(*) from cache where recipe <> ?", (_FILES,))
        self.delete()
        return int(count)

    def delete(self) -> None:
        """Delete the cache's file and its write-ahead log."""
        for suffix in ("-wal", "-shm", "") if self.path else ():
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def digest_file(self, path: Path) -> str:
        """A file's SHA-256, read again only when the file has been touched."""
        stat = path.stat()
        stamp = [str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        [value] = self.fetch(_FILES, [stamp], lambda _: [(stamp, digest_file(path).encode())])
        return value.decode()

    def _rewrite_without(self, rows: Iterable[str]) -> int:
        with self._selecting(rows) as db:
            db.execute(f"delete from owners where (recipe, key) in ({_SELECTED})")
            count = db.execute(
                "delete from cache where recipe <> ? and not exists"
                " (select 1 from owners where recipe = cache.recipe and key = cache.key)",
                (_FILES,),
            ).rowcount
        with self._connect() as db:
            db.execute("vacuum")  # a deleted value lives on in free pages and in the log
            if db.execute("pragma wal_checkpoint(truncate)").fetchone()[0]:
                raise HeadwaterError(f"Another program has {self.path} open. Close it, and retry.")
        return count

    @contextmanager
    def _selecting(self, rows: Iterable[str]) -> Iterator[sqlite3.Connection]:
        with self._connect() as db, db:
            db.execute("begin" if self._read_only else "begin immediate")
            db.execute("create temp table selected (row text primary key)")
            db.executemany("insert or ignore into selected values (?)", ((row,) for row in rows))
            yield db
            db.execute("drop table selected")

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        if self._memory:
            yield self._memory.executescript(_SCHEMA).connection
        elif self.path and self._read_only:
            # SQLite would create a write-ahead log, unless there is one or the file cannot change.
            options = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
            with open_sqlite(self.path, _REMEDY, options) as db:
                yield db
        elif self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open_sqlite(self.path, _REMEDY) as db:
                yield db.executescript(_SCHEMA).connection
