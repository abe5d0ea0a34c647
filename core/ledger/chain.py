"""The ledger: an append-only JSON Lines file, in which each line's hash covers all before it."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from headwater.errors import HeadwaterError
from headwater.ledger.entries import Build, CheckRun, Entry, Request
from headwater.ledger.upgrades import upgrade_build

E = TypeVar("E", bound=Entry)

_START = len(b'{"hash":"",') + 64  # where the hashed part of a line begins


class BrokenLedgerError(HeadwaterError):
    """A line is not as it was written."""


@dataclass(frozen=True)
class Line:
    hash: str
    kind: str
    key: str
    text: bytes


class Ledger:
    """The chain is checked as it is read, so nothing ever acts on an altered history."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: list[Line] = []
        self._size = 0  # of those lines, in bytes
        self.is_cut_short = False  # as of the last time that it was read
        self._parsed: dict[str, Any] = {}  # by hash

    def exists(self) -> bool:
        return self.path.exists()

    def append(self, entry: E) -> E:
        with self._opened("a+b") as file:
            entry, text = self._next(entry)
            file.truncate(self._size)  # what a power cut left of a line that was never finished
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        return entry

    def hashes(self) -> list[str]:
        """Each entry's hash. The last is the head."""
        return [line.hash for line in self._read()]

    def lines(self) -> list[bytes]:
        return [line.text for line in self._read()]

    def lines_of(self, *kinds: type[Entry]) -> list[Line]:
        wanted = {kind.kind for kind in kinds}
        return [line for line in self._read() if line.kind in wanted]

    def history(self, kind: type[E], key: str | None = None) -> Iterator[E]:
        """Entries of one kind, newest first."""
        return (
            self._entry(kind, line)
            for line in self._read()[::-1]
            if line.kind == kind.kind and key in (None, line.key)
        )

    def latest(self, kind: type[E], key: str) -> E | None:
        return next(self.history(kind, key), None)

    def assets(self) -> list[str]:
        """List the assets that were ever built, in order of name."""
        return sorted({line.key for line in self.lines_of(Build)})

    def build(self, number: int) -> Build:
        return self._entry(Build, self._read()[number - 1])

    def parent_of(self, checkpoint: Build) -> Build:
        """Return the build that a checkpoint's training started from. It must have one."""
        assert checkpoint.parent
        return self.build(checkpoint.parent)

    def current(self, asset: str) -> Build | None:
        """An asset's last good version."""
        passed = (review for review in self.history(CheckRun, asset) if not review.failures)
        review = next(passed, None)
        return self.build(review.build) if review else None

    def check_run_of(self, build: Build) -> CheckRun | None:
        return next(
            (r for r in self.history(CheckRun, build.asset) if r.build == build.number), None
        )

    def requests(self, *states: str) -> list[Request]:
        """Each request as it now stands, in the order in which they were opened."""
        latest = {request.id: request for request in reversed(list(self.history(Request)))}
        return [request for request in latest.values() if not states or request.state in states]

    def _entry(self, kind: type[E], line: Line) -> E:
        if line.hash not in self._parsed:
            stored = json.loads(line.text)
            self._parsed[line.hash] = kind.model_validate(
                upgrade_build(stored) if kind is Build else stored
            )
        return cast(E, self._parsed[line.hash])

    def _read(self) -> list[Line]:
        if self.path.exists() and self.path.stat().st_size != self._size:
            with self._opened("rb"):
                pass
        return self._lines

    @contextmanager
    def _opened(self, mode: str) -> Iterator[BinaryIO]:
        """Lock the file, and take in whatever has been added to it."""
        file: BinaryIO
        with self.path.open(mode) as file:  # type: ignore[assignment]
            fcntl.flock(file, fcntl.LOCK_EX)
            if file.seek(0, os.SEEK_END) < self._size:
                self._lines, self._size = [], 0
            file.seek(self._size)
            for text in file:
                if not self._take(text) and not _is_unfinished(text):
                    raise BrokenLedgerError(
                        f"Line {len(self._lines) + 1} of {self.path} is not as it was written."
                        " Restore the file from a backup."
                    )
            self.is_cut_short = file.tell() > self._size
            yield file

    def _take(self, text: bytes) -> bool:
        """Unless it does not follow from the lines before it."""
        if follows := text == self._chained(text[_START:]):
            found = json.loads(text)
            self._lines.append(Line(found["hash"], found["kind"], found["topic"], text))
            self._size += len(text)
        return follows

    def _next(self, entry: E) -> tuple[E, bytes]:
        entry = entry.model_copy(update={"number": len(self._lines) + 1, "at": datetime.now(UTC)})
        rest = f'"kind":"{entry.kind}",{entry.model_dump_json()[1:]}\n'.encode()
        return entry, self._chained(rest)

    def _chained(self, rest: bytes) -> bytes:
        previous = self._lines[-1].hash if self._lines else ""
        own = hashlib.sha256(previous.encode() + rest).hexdigest()
        return f'{{"hash":"{own}",'.encode() + rest


def _is_unfinished(text: bytes) -> bool:
    try:
        json.JSONDecoder().raw_decode(text.decode(errors="replace"))
    except ValueError:
        return not text.endswith(b"\n")
    return False
