"""The ledger: one append-only table in which each entry's hash covers the one before it."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from headwater.hashing import digest
from headwater.ledger.entries import Build, Entry, Request, Review

E = TypeVar("E", bound=Entry)

_SCHEMA = """
create table if not exists entries (
    number integer primary key, kind text not null, topic text not null,
    body text not null, hash text not null
);
create index if not exists by_topic on entries (kind, topic, number);
"""


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, entry: E) -> E:
        with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as db:
            db.executescript(_SCHEMA)
            db.execute("begin immediate")
            head = db.execute("select number, hash from entries order by number desc").fetchone()
            number, previous = head or (0, "")
            entry = entry.model_copy(update={"number": number + 1, "at": datetime.now(UTC)})
            row = (entry.number, entry.kind, entry.topic, entry.model_dump_json())
            db.execute(
                "insert into entries values (?, ?, ?, ?, ?)", (*row, digest([previous, *row]))
            )
            db.execute("commit")
        return entry

    def history(self, kind: type[E], topic: str | None = None) -> Iterator[E]:
        """Entries of one kind, newest first."""
        where = "kind = ?1 and (?2 is null or topic = ?2) order by number desc"
        return (kind.model_validate(json.loads(b)) for b in self._bodies(where, kind.kind, topic))

    def latest(self, kind: type[E], topic: str) -> E | None:
        return next(self.history(kind, topic), None)

    def build(self, number: int) -> Build:
        [body] = self._bodies("number = ?", number)
        return Build.model_validate_json(body)

    def current(self, asset: str) -> Build | None:
        """An asset's last good version."""
        passed = (review for review in self.history(Review, asset) if not review.failures)
        review = next(passed, None)
        return self.build(review.build) if review else None

    def requests(self) -> list[Request]:
        """Each request as it now stands, in the order in which they were opened."""
        return list({r.topic: r for r in reversed(list(self.history(Request)))}.values())

    def _bodies(self, where: str, *values: object) -> list[str]:
        if not self.path.exists():
            return []
        with closing(sqlite3.connect(self.path, timeout=60)) as db:
            db.executescript(_SCHEMA)
            return [
                body for (body,) in db.execute(f"select body from entries where {where}", values)
            ]
