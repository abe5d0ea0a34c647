"""The ledger: an append-only JSON Lines file, in which each line's hash covers all before it."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar, cast

from headwater.errors import HeadwaterError
from headwater.ledger.actor import current_actor
from headwater.ledger.entries import Build, CheckRun, Entry, Export, Request, Suppression
from headwater.ledger.upgrades import upgrade_build
from headwater.storage.store import ObjectId

E = TypeVar("E", bound=Entry)

_HASH_FIELD_BYTES = len(b'{"hash":"",') + 64  # a line's hash covers all that follows them


class BrokenLedgerError(HeadwaterError):
    """A line of the ledger was altered after it was written."""


class Line(NamedTuple):
    hash: str
    kind: str
    key: str
    text: bytes


class Ledger:
    """The project's history. Reads verify the hash chain, so nothing acts on altered entries."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: list[Line] = []
        self._size = 0  # of those lines, in bytes
        self.is_cut_short = False  # whether the last read ended in an unfinished line
        self._parsed: dict[str, Any] = {}  # by hash

    def exists(self) -> bool:
        return self.path.exists()

    def append(self, entry: E) -> E:
        with self._locked_file("a+b") as file:
            entry, text = self._next_line(entry)
            file.truncate(self._size)  # drop any line that a power cut left unfinished
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        return entry

    def hashes(self) -> list[str]:
        """List each entry's hash. The last is the head of the chain."""
        return [line.hash for line in self._read()]

    def lines(self) -> list[bytes]:
        return [line.text for line in self._read()]

    def lines_of(self, *kinds: type[Entry]) -> list[Line]:
        wanted = {kind.kind for kind in kinds}
        return [line for line in self._read() if line.kind in wanted]

    def history(self, kind: type[E], key: str | None = None) -> Iterator[E]:
        """Iterate over the entries of one kind, and optionally one key, newest first."""
        lines = (line for line in self._read()[::-1] if line.kind == kind.kind)
        return (self._parse(kind, line) for line in lines if key in (None, line.key))

    def latest(self, kind: type[E], key: str) -> E | None:
        return next(self.history(kind, key), None)

    def assets(self) -> list[str]:
        """List the assets that were ever built, in order of name."""
        return sorted({line.key for line in self.lines_of(Build)})

    def build(self, number: int) -> Build:
        return self._parse(Build, self._read()[number - 1])

    def parent_of(self, checkpoint: Build) -> Build:
        """Return the build that a checkpoint's training started from. It must have one."""
        assert checkpoint.parent
        return self.build(checkpoint.parent)

    def current(self, asset: str) -> Build | None:
        """Return the asset's build that most recently passed its checks."""
        passed = (run for run in self.history(CheckRun, asset) if not run.failures)
        return next((self.build(run.build) for run in passed), None)

    def check_run_of(self, build: Build) -> CheckRun | None:
        check_runs = self.history(CheckRun, build.asset)
        return next((run for run in check_runs if run.build == build.number), None)

    def requests(self, *states: str) -> list[Request]:
        """List the requests now in these states, or in any, in the order they were opened."""
        latest = {request.id: request for request in reversed(list(self.history(Request)))}
        return [request for request in latest.values() if not states or request.state in states]

    def stored_objects(self) -> set[ObjectId]:
        """Return every object that a finished step or an export wrote, even if since deleted."""
        objects: set[ObjectId] = {("tables", export.rows) for export in self.history(Export)}
        objects.update(("tables", suppression.table) for suppression in self.history(Suppression))
        for build in self.history(Build):
            objects.update(build.objects, (("parts", name) for name in build.intermediates))
        for raw in self.history(Build, "raw"):
            objects.update(("snapshots", file["snapshot"]) for file in raw.details["files"])
        return objects

    def _parse(self, kind: type[E], line: Line) -> E:
        if line.hash not in self._parsed:
            stored = json.loads(line.text)
            upgraded = upgrade_build(stored) if kind is Build else stored
            self._parsed[line.hash] = kind.model_validate(upgraded)
        return cast(E, self._parsed[line.hash])

    def _read(self) -> list[Line]:
        if self.path.exists() and self.path.stat().st_size != self._size:
            with self._locked_file("rb"):
                pass
        return self._lines

    @contextmanager
    def _locked_file(self, mode: str) -> Iterator[IO[bytes]]:
        """Open and lock the file, and read the lines that were appended since the last read."""
        with self.path.open(mode) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if file.seek(0, os.SEEK_END) < self._size:
                self._lines, self._size = [], 0
            file.seek(self._size)
            for text in file:
                if not self._accept(text) and not _is_unfinished(text):
                    raise BrokenLedgerError(
                        f"Line {len(self._lines) + 1} of {self.path} is not as it was written."
                        " Restore the file from a backup."
                    )
            self.is_cut_short = file.tell() > self._size
            yield file

    def _accept(self, text: bytes) -> bool:
        """Add a line if its hash follows from the lines before it, and return whether it does."""
        if is_valid := text == self._with_hash(text[_HASH_FIELD_BYTES:]):
            fields = json.loads(text)
            self._lines.append(Line(fields["hash"], fields["kind"], fields["topic"], text))
            self._size += len(text)
        return is_valid

    def _next_line(self, entry: E) -> tuple[E, bytes]:
        stamp = {"number": len(self._lines) + 1, "at": datetime.now(UTC)}
        entry = entry.model_copy(update=stamp | {"actor": current_actor.get()})
        body = f'"kind":"{entry.kind}",{entry.model_dump_json()[1:]}\n'.encode()
        return entry, self._with_hash(body)

    def _with_hash(self, body: bytes) -> bytes:
        previous = self._lines[-1].hash if self._lines else ""
        sha256 = hashlib.sha256(previous.encode() + body).hexdigest()
        return f'{{"hash":"{sha256}",'.encode() + body


def _is_unfinished(text: bytes) -> bool:
    try:
        json.JSONDecoder().raw_decode(text.decode(errors="replace"))
    except ValueError:
        return not text.endswith(b"\n")
    return False
