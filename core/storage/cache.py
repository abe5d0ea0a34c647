"""A SQLite cache of expensive per-text results, keyed by content. It is safe to delete."""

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
Compute = Callable[[list[Item]], Iterable[tuple[Item, bytes]]]  # yields each item with its value

_FILE_HASHES = "file"  # the fingerprint under which files' hashes are cached
_REMEDY = "Delete it. It is only a cache, and runs fill it again."
_SELECTED_KEYS = "select distinct recipe, key from owners where row in selected"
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
        """Open the cache. Without a path, or with `read_only`, nothing is written to disk."""
        if read_only and path and not path.exists():
            path = None
        self.path, self._read_only = path, read_only and path is not None
        self.hits = self.misses = 0
        self._memory = None if path else sqlite3.connect(":memory:", isolation_level=None)
        # Calls `compute(items)`. With a cluster, it is replaced by a function that does so on Ray.
        self.spread: Callable[[Any, list[Any]], Iterable[Any]] = operator.call

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as an empty cache, so that an object that holds one can be sent to a worker."""
        return Cache, ()

    def fetch(
        self, fingerprint: str, items: Sequence[Item], compute: Compute[Item], owners: Owners = ()
    ) -> list[bytes]:
        """Return each item's value, computing each missing one once.

        `fingerprint` covers all that a value depends on besides its item. `compute` may yield in
        any order; each value is saved as it arrives, so an interrupted run loses none.

        A value without `owners` is deleted at every erasure. That suits anything from a tuned
        model, since it may stem from any row that the model learned from.
        """
        return cast(list[bytes], self.fetch_some(fingerprint, items, compute, owners))

    def fetch_some(
        self, fingerprint: str, items: Sequence[Item], compute: Compute[Item], owners: Owners = ()
    ) -> list[bytes | None]:
        """Fetch values as `fetch` does, with None for each item that `compute` skips."""
        keys = [digest(item) for item in items]
        with self._connect() as db:
            if owners and not self._read_only:
                owned = zip(keys, owners, strict=True)
                claims = ((fingerprint, key, row) for key, rows in owned for row in rows)
                db.execute("begin immediate")
                with db:
                    db.executemany("insert or ignore into owners values (?, ?, ?)", claims)
            values, missing = {}, []
            for key, item in dict(zip(keys, items, strict=True)).items():
                query = "select value from cache where recipe = ? and key = ?"
                if hit := db.execute(query, (fingerprint, key)).fetchone():
                    values[key] = hit[0]
                else:
                    missing.append(item)
            if fingerprint != _FILE_HASHES:
                self.hits += len(values)
                self.misses += len(missing)
            for item, value in compute(missing) if missing else ():
                key = digest(item)
                if not self._read_only:
                    db.execute("replace into cache values (?, ?, ?)", (fingerprint, key, value))
                values[key] = value
        return [values.get(key) for key in keys]

    def count_from(self, rows: Iterable[str]) -> int:
        """Count the cached values that came from these rows."""
        with self._selecting(rows) as db:
            return len(db.execute(_SELECTED_KEYS).fetchall())

    def forget(self, rows: Iterable[str]) -> int:
        """Destroy the values that came from these rows or have no owner, and count them.

        If the disk has no room to rewrite the cache, all of it is deleted instead.
        """
        try:
            return self._rewrite_without(rows)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                raise
        with self._connect() as db:
            [(count,)] = db.execute("select count(*) from cache where recipe <> ?", [_FILE_HASHES])
        self.delete()
        return int(count)

    def delete(self) -> None:
        """Delete the cache's file and its write-ahead log."""
        for suffix in ("-wal", "-shm", "") if self.path else ():
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def digest_file(self, path: Path) -> str:
        return self.digest_files([path])[0]

    def digest_files(self, paths: Sequence[Path]) -> list[str]:
        """Return each file's SHA-256, reading it again only if its size or times have changed."""
        stats = ((path, path.stat()) for path in paths)
        stamps = [(str(path), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats]
        values = self.fetch(
            _FILE_HASHES, stamps, lambda new: ((s, digest_file(Path(s[0])).encode()) for s in new)
        )
        return [value.decode() for value in values]

    def _rewrite_without(self, rows: Iterable[str]) -> int:
        with self._selecting(rows) as db:
            db.execute(f"delete from owners where (recipe, key) in ({_SELECTED_KEYS})")
            count = db.execute(
                "delete from cache where recipe <> ? and not exists"
                " (select 1 from owners where recipe = cache.recipe and key = cache.key)",
                (_FILE_HASHES,),
            ).rowcount
        with self._connect() as db:
            db.execute("vacuum")  # a deleted value lives on in free pages and in the log
            if db.execute("pragma wal_checkpoint(truncate)").fetchone()[0]:
                raise HeadwaterError(f"Another program has {self.path} open. Close it, and retry.")
        return count

    @contextmanager
    def _selecting(self, rows: Iterable[str]) -> Iterator[sqlite3.Connection]:
        """Open a transaction in which the temporary table `selected` holds these row ids."""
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
