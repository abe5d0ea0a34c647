"""A project's `.headwater/` folder: its format, its key, its lock and what lies in it."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from headwater.cache import Cache
from headwater.errors import InputError
from headwater.hashing import Key
from headwater.ledger.book import Ledger
from headwater.progress import log
from headwater.store import Store, replacing

FORMAT = 1


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.home = folder / ".headwater"
        self.store = Store(self.home / "store")
        self.cache = Cache(self.store.root / "cache.db")
        self.ledger = Ledger(self.home / "ledger.jsonl")
        self.mlflow_db = self.home / "mlflow.db"
        self.mlflow_uri = f"sqlite:///{self.mlflow_db}"
        self.dagster_home = self.home / "dagster"
        self.marts = self.home / "lineage.duckdb"
        self.receipts = self.home / "receipts"
        self.mlflow_address = self.home / "mlflow-address"  # where `headwater ui` last served it
        self._marker = self.home / "format.json"
        self._read_marker()

    @cached_property
    def key(self) -> Key:
        """The key that the project was started with. The first use starts the project."""
        self.home.mkdir(exist_ok=True)
        with FileLock(self.home / "key.lock"):
            expected = self._read_marker()
            key = Key(self._secret(may_generate=expected is None).encode())
            if expected is None:
                self._start(key)
            elif key.hash("key check", None) != expected:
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
            log.info("Another run is using this project. Waiting for it to finish.")
            lock.acquire()
        try:
            if outermost:
                self.store.sweep()
            yield
        finally:
            lock.release()

    def artifacts_of(self, run_id: str) -> list[Path]:
        return [
            path.resolve() for path in (self.home / "artifacts" / run_id / "artifacts").glob("*")
        ]

    def is_busy(self) -> bool:
        """Whether a run holds the lock just now."""
        try:
            with FileLock(self.home / "run.lock", timeout=0):
                return False
        except Timeout:
            return True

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
        self.home.chmod(0o700)
        (self.home / ".gitignore").write_text("*\n")
        with replacing(self._marker) as draft:
            draft.write_text(
                json.dumps({"format": FORMAT, "key_check": key.hash("key check", None)})
            )

    def _read_marker(self) -> str | None:
        """The value that recognises the right key, or None in a project that has never run."""
        if not self.ledger.path.exists() and not self._marker.exists():
            return None
        try:
            marker = json.loads(self._marker.read_bytes())
            if marker["format"] > FORMAT:
                raise InputError(
                    f"{self.home} is in format {marker['format']}, and this Headwater reads up to"
                    f" format {FORMAT}. Upgrade Headwater."
                )
            return str(marker["key_check"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{self._marker} is missing or damaged. Restore it from a backup."
            ) from None
