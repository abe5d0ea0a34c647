"""A project's `.headwater/` folder: its format, its key, its lock and what lies in it."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from headwater.errors import InputError
from headwater.hashing import Key
from headwater.ledger.chain import Ledger
from headwater.progress import log
from headwater.storage.artifacts import Artifacts
from headwater.storage.cache import Cache
from headwater.storage.mlflow_file import MlflowFile
from headwater.storage.paths import plain_path_for, require_usable_path
from headwater.storage.store import DRAFTS, Store, replacing
from headwater.workspace.read_only import ReadOnlyLedger, ReadOnlyStore, shared_lock, write_error

FORMAT = 3  # earlier formats are read as they are; core/README.md has the differences
PORTS = {"dagster": 3000, "mlflow": 5000, "console": 8300}
WAITING = "Another run is using this project. Waiting for it to finish."

_RESERVE_BYTES = 4 * 2**20  # set aside, since deleting first takes a ledger entry and journals


class Workspace:
    """A project's state on this machine. `SharedWorkspace` keeps it on servers instead."""

    def __init__(self, folder: Path, home: Path | None = None) -> None:
        require_usable_path(folder)
        self.folder = folder
        self.home = home or folder / ".headwater"
        self.is_read_only = self.home.is_dir() and not os.access(self.home, os.W_OK)
        store, ledger = (ReadOnlyStore, ReadOnlyLedger) if self.is_read_only else (Store, Ledger)
        self.ledger: Ledger = ledger(self.home / "ledger.jsonl")
        self.store: Store = store(self.home / "store", self.ledger.stored_objects)
        self.cache = Cache(self.store.root / "cache.db", self.is_read_only)
        self.artifacts = Artifacts(self.home / "artifacts")
        self.mlflow_db = self.home / "mlflow.db"
        self._mlflow_file = MlflowFile(self.mlflow_db)
        self.mlflow_uri = f"sqlite:///{self.mlflow_db}"
        self.dagster_folder = self.home / "dagster"
        self.dagster_home = plain_path_for(self.dagster_folder)  # that folder, or a link to it
        self.dagster_database: str | None = None
        self.marts = self.home / "lineage.duckdb"
        self.receipts = self.home / "receipts"
        self.marker = self.home / "format.json"

    def open_project(self) -> None:
        """Check the format and the key, and follow a moved folder, if the project has run."""
        self._expected_key_check()
        if self.ledger.exists():
            _ = self.key
            if not self.is_read_only:
                self._mlflow_file.follow_move(self.artifacts.uri)

    def address_of(self, server: str) -> str:
        """Return the URL at which `mlflow` or the `console` was last served, or would be."""
        path = self.home / f"{server}-address"
        return path.read_text() if path.exists() else f"http://127.0.0.1:{PORTS[server]}"

    def note_address(self, server: str, url: str) -> None:
        (self.home / f"{server}-address").write_text(url)

    def require_writable(self) -> None:
        if self.is_read_only:
            raise write_error(self.home)

    @cached_property
    def key(self) -> Key:
        """The project's key, verified against its marker. The first use creates both."""
        self.home.mkdir(exist_ok=True)
        with nullcontext() if self.is_read_only else FileLock(self.home / "key.lock"):
            if (expected := self._expected_key_check()) is None:
                self.require_writable()
            key = Key(self._secret(may_generate=expected is None).encode())
            if expected is None:
                self._write_marker(key)
            if key.hash("key check", None) != self._expected_key_check():
                raise InputError(
                    "This is not the key that the project was started with, so erased people"
                    f" would return. Correct or unset HEADWATER_KEY, or restore {self.home}/key."
                )
        return key

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the project's run lock. It is re-entrant, and a second run waits for the first.

        In a read-only project it only holds other runs off, and each write is refused.
        """
        _ = self.key
        if self.is_read_only:
            with shared_lock(self.home / "run.lock"):
                yield
            return
        lock = FileLock(self.home / "run.lock", is_singleton=True)
        outermost = not lock.is_locked
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info(WAITING)
            lock.acquire()
        try:
            with self._holding_lock() if outermost else nullcontext():
                yield
        finally:
            lock.release()

    @contextmanager
    def freeing_space(self) -> Iterator[None]:
        """Hold the lock as `locked` does, and give up the reserve so that a full disk has room."""
        self.require_writable()
        with self.locked():
            (self.home / "reserve").unlink(missing_ok=True)
            try:
                yield
            finally:
                self._refill_reserve()

    def registry_locked(self) -> AbstractContextManager[object]:
        """Lock the registry to tag or delete versions, without waiting for a run to end."""
        self.require_writable()
        return FileLock(self.home / "registry.lock")

    def is_busy(self) -> bool:
        """Return whether a run holds the lock."""
        self.require_writable()
        try:
            with FileLock(self.home / "run.lock", timeout=0):
                return False
        except Timeout:
            return True

    def experiment_of(self, run_id: str) -> str | None:
        """Return a run's experiment id from the database, without importing MLflow."""
        return self._mlflow_file.experiment_of(run_id)

    def check_mlflow(self) -> None:
        """Raise an error that names the cause, if MLflow could not open its database."""
        if not self.mlflow_db.exists():
            self.require_writable()
        self._mlflow_file.check()

    def record_artifacts(self, paths: Sequence[str]) -> None:
        """Note the files that MLflow is about to write. A folder needs no such record."""

    def keep_receipt(self, name: str, draft: Path) -> None:
        self.store.move_out(draft, self.receipts / name)

    def drop_receipt(self, name: str) -> None:
        shutil.rmtree(self.receipts / name)

    def scrub(self) -> None:
        """Destroy what the storage retains of deleted objects. A local folder retains nothing."""

    def other_copies(self) -> list[dict[str, str]]:
        """List the `host` of each other working copy, and the day it was last `used`."""
        return []

    @contextmanager
    def _holding_lock(self) -> Iterator[None]:
        """Clean up after killed runs and upgrade the marker, once the lock is first acquired."""
        self.store.sweep()
        self._sweep()
        self._refill_reserve()
        if json.loads(self._load_marker() or "")["format"] < FORMAT:
            self._write_marker(self.key)
        yield

    def _refill_reserve(self) -> None:
        """Set disk space aside, unless that is done already or would itself fill the disk."""
        with suppress(OSError):
            path = self.home / "reserve"
            is_whole = path.exists() and path.stat().st_size == _RESERVE_BYTES
            if not is_whole and shutil.disk_usage(self.home).free > 2 * _RESERVE_BYTES:
                path.write_bytes(bytes(_RESERVE_BYTES))

    def _sweep(self) -> None:
        """Remove the temporary files that killed commands left outside the store."""
        for folder in (self.home, self.dagster_folder, *self.receipts.glob("*/")):
            for draft in folder.glob(DRAFTS):
                draft.unlink()
        shutil.rmtree(f"{self.marts}.tmp", ignore_errors=True)  # where DuckDB spills a query
        for folder in self.home.glob("marts-????????/"):  # where earlier releases built the marts
            if all(path.name.startswith(("dbt", "marts.duckdb")) for path in folder.iterdir()):
                shutil.rmtree(folder)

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

    def _write_marker(self, key: Key) -> None:
        self._save_marker({"format": FORMAT, "key_check": key.hash("key check", None)})

    def _save_marker(self, marker: dict[str, object]) -> None:
        self.home.chmod(0o700)
        (self.home / ".gitignore").write_text("*\n")
        with replacing(self.marker) as draft:
            draft.write_text(json.dumps(marker))

    def _load_marker(self) -> str | None:
        return self.marker.read_text(errors="replace") if self.marker.exists() else None

    def _expected_key_check(self) -> str | None:
        """Validate the marker and return its key check, or None if the project never ran."""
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
            message = f"{self.marker} is missing or damaged. Restore it from a backup."
            raise InputError(message) from None
