"""A project's `.headwater/` folder: its format, its key, its lock and what lies in it."""

import json
import os
import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from headwater.artifacts import Artifacts
from headwater.cache import Cache
from headwater.errors import InputError
from headwater.hashing import Key
from headwater.ledger.book import Ledger
from headwater.progress import log
from headwater.store import Store, replacing

FORMAT = 2  # it reads format 1 as it is. That has no table in pieces, and would misread one
WAITING = "Another run is using this project. Waiting for it to finish."

_LOCATIONS = {  # MLflow's columns that hold absolute paths
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


class Workspace:
    """Everything is on this machine. `SharedWorkspace` keeps it on servers instead."""

    def __init__(self, folder: Path, home: Path | None = None) -> None:
        self.folder = folder
        self.home = home or folder / ".headwater"
        self.store = Store(self.home / "store")
        self.cache = Cache(self.store.root / "cache.db")
        self.ledger = Ledger(self.home / "ledger.jsonl")
        self.artifacts = Artifacts(self.home / "artifacts")
        self.mlflow_db = self.home / "mlflow.db"
        self.mlflow_uri = f"sqlite:///{self.mlflow_db}"
        self.dagster_home = self.home / "dagster"
        self.dagster_database: str | None = None
        self.marts = self.home / "lineage.duckdb"
        self.receipts = self.home / "receipts"
        self.mlflow_address = self.home / "mlflow-address"  # where `headwater ui` last served it
        self.marker = self.home / "format.json"

    def settle_in(self) -> None:
        """What every command does first. A project that has never run is left as it is."""
        self._read_marker()
        if self.ledger.exists():
            _ = self.key
            self._follow_move()

    @cached_property
    def key(self) -> Key:
        """The key that the project was started with. The first use starts the project."""
        self.home.mkdir(exist_ok=True)
        with FileLock(self.home / "key.lock"):
            expected = self._read_marker()
            key = Key(self._secret(may_generate=expected is None).encode())
            if expected is None:
                self._start(key)
            if key.hash("key check", None) != self._read_marker():
                raise InputError(
                    "This is not the key that the project was started with, and with another key"
                    " erased people would return. Correct or unset HEADWATER_KEY, or restore"
                    f" {self.home / 'key'}."
                )
        return key

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the right to run steps. It is re-entrant, and a second run waits for the first."""
        _ = self.key
        lock = FileLock(self.home / "run.lock", is_singleton=True)
        outermost = not lock.is_locked
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info(WAITING)
            lock.acquire()
        try:
            with self._turn() if outermost else nullcontext():
                yield
        finally:
            lock.release()

    def registry_locked(self) -> AbstractContextManager[object]:
        """Held briefly to tag or delete registry versions, since a request waits for no run."""
        return FileLock(self.home / "registry.lock")

    def is_busy(self) -> bool:
        """Whether a run holds the lock just now."""
        try:
            with FileLock(self.home / "run.lock", timeout=0):
                return False
        except Timeout:
            return True

    def experiment_of(self, run_id: str) -> str | None:
        """Asked of the database, since a run that has nothing to do never imports MLflow."""
        with closing(sqlite3.connect(self.mlflow_db, timeout=60)) as db:
            try:
                query = "select experiment_id from runs where run_uuid = ?"
                found = db.execute(query, (run_id,)).fetchone()
            except sqlite3.OperationalError:
                return None
        return str(found[0]) if found else None

    def keep_receipt(self, name: str, draft: Path) -> None:
        self.store.move_out(draft, self.receipts / name)

    def drop_receipt(self, name: str) -> None:
        shutil.rmtree(self.receipts / name)

    def scrub(self) -> None:
        """Destroy what the storage still has of deleted things. A folder has nothing."""

    def other_copies(self) -> list[dict[str, str]]:
        """The `host` of each other working copy, and the day on which it was last `used`."""
        return []

    @contextmanager
    def _turn(self) -> Iterator[None]:
        self.store.sweep()
        if json.loads(self._load_marker() or "")["format"] < FORMAT:
            self._start(self.key)
        yield

    def _follow_move(self) -> None:
        """MLflow has no call for this, and without it a copy would use the original's artifacts."""
        if not self.mlflow_db.exists():
            return
        with closing(sqlite3.connect(self.mlflow_db, timeout=60)) as db, db:
            if not db.execute("select 1 from sqlite_master where name = 'experiments'").fetchone():
                return
            elsewhere = db.execute(
                "select artifact_location from experiments"
                " where artifact_location like '%/.headwater/artifacts' and artifact_location != ?",
                (self.artifacts.uri,),
            ).fetchall()
            for (old,) in elsewhere:
                for table, columns in _LOCATIONS.items():
                    for column in columns:
                        change = f"update {table} set {column} = replace({column}, ?, ?)"
                        db.execute(change, (old, self.artifacts.uri))

    def _secret(self, may_generate: bool) -> str:
        path = self.home / "key"
        if supplied := os.environ.get("HEADWATER_KEY", "").strip():
            return supplied
        if not path.exists():
            if not may_generate:
                raise InputError(
                    "The project's key is missing, and with a new one erased people would return."
                    f" Restore {path}, or supply the key in HEADWATER_KEY."
                )
            with replacing(path) as draft:
                draft.touch(mode=0o600)
                draft.write_text(secrets.token_hex(32))
        return path.read_text(errors="replace").strip()

    def _start(self, key: Key) -> None:
        self._save_marker({"format": FORMAT, "key_check": key.hash("key check", None)})

    def _save_marker(self, marker: dict[str, object]) -> None:
        self.home.chmod(0o700)
        (self.home / ".gitignore").write_text("*\n")
        with replacing(self.marker) as draft:
            draft.write_text(json.dumps(marker))

    def _load_marker(self) -> str | None:
        return self.marker.read_text(errors="replace") if self.marker.exists() else None

    def _read_marker(self) -> str | None:
        """The value that recognises the right key, or None in a project that has never run."""
        if (text := self._load_marker()) is None and not self.ledger.exists():
            return None
        try:
            marker = json.loads(text or "")
            if marker["format"] > FORMAT:
                raise InputError(
                    f"{self.home} is in format {marker['format']}, and this Headwater reads up to"
                    f" format {FORMAT}. Upgrade Headwater."
                )
            if marker.get("shared"):
                raise InputError(
                    "This project is kept on servers, and without its ledger erased people would"
                    " return. Put the table [storage] back in headwater.toml."
                )
            return str(marker["key_check"])
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.marker} is missing or damaged. Restore it from a backup."
            ) from None
