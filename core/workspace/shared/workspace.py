"""A workspace on servers. `.headwater/` holds only the key and a disposable working copy."""

import json
import os
import secrets
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from headwater.errors import InputError
from headwater.ledger.entries import Purge, Receipt
from headwater.progress import log
from headwater.settings.deployment import Storage
from headwater.storage.store import replacing
from headwater.workspace.local import Workspace
from headwater.workspace.shared.adoption import adopt
from headwater.workspace.shared.bucket import Bucket, BucketArtifacts
from headwater.workspace.shared.database import RECORDS_UPLOADS, Database, SharedLedger, Uploads
from headwater.workspace.shared.s3 import S3
from headwater.workspace.shared.store import BucketStore


class SharedWorkspace(Workspace):
    store: BucketStore

    def __init__(self, folder: Path, storage: Storage, home: Path | None = None) -> None:
        super().__init__(folder, home)
        self.database = Database(storage.database)
        self.bucket = Bucket(S3(storage), Uploads(self.database))
        self.ledger, self.artifacts = SharedLedger(self.database), BucketArtifacts(self.bucket)
        self.store = BucketStore(self.store.root, self.bucket, self.ledger.stored_objects)
        self.mlflow_uri = self.database.url_of("mlflow")
        self.dagster_database = self.database.url_of("dagster")
        if storage.endpoint:
            os.environ["MLFLOW_S3_ENDPOINT_URL"] = storage.endpoint  # MLflow takes it no other way

    def open_project(self) -> None:
        if self.is_read_only:
            raise InputError(
                f"{self.home} is read-only, and with [storage] every command keeps a working copy"
                " there. Copy headwater.toml and the key to a folder that you can write to."
            )
        if (local := Workspace(self.folder)).ledger.exists():
            from headwater.workspace.shared.moving import move_to_servers  # it imports MLflow

            move_to_servers(local, self)
        if self._expected_key_check() is None:
            if self.marker.exists() and "shared" in self.marker.read_text():
                raise InputError(
                    "storage.database holds no project, though this folder has worked on one."
                    " Correct it, or restore the database. To start afresh, delete .headwater."
                )
            if self.store.holds_another_project():
                raise InputError(
                    "storage.bucket holds a project of which storage.database knows nothing."
                    " Give each project a prefix and a database of its own."
                )
            return
        _ = self.key
        if not self._records_uploads():
            with self.locked():  # which adopts the project
                return
        with suppress(Timeout), FileLock(self.home / "run.lock", timeout=0):
            self._sync_working_copy()  # otherwise a run here has done so

    def registry_locked(self) -> AbstractContextManager[object]:
        return self.database.registry_locked()

    def is_busy(self) -> bool:
        return self.database.is_locked()

    def experiment_of(self, run_id: str) -> str | None:
        query = "select experiment_id from mlflow.runs where run_uuid = %s"
        rows = self._query_mlflow(query, run_id)
        return str(rows[0][0]) if rows else None

    def check_mlflow(self) -> None:
        self.database.execute("select 1")  # MLflow would retry for minutes, and needs its schema

    def record_artifacts(self, paths: Sequence[str]) -> None:
        self.bucket.record(f"artifacts/{path}" for path in paths)

    def keep_receipt(self, name: str, draft: Path) -> None:
        for file in draft.iterdir():
            self.bucket.upload(f"receipts/{name}/{file.name}", file)
        super().keep_receipt(name, draft)

    def drop_receipt(self, name: str) -> None:
        self.bucket.destroy(f"receipts/{name}/")
        super().drop_receipt(name)

    def scrub(self) -> None:
        self.store.scrub()
        self.bucket.prune("artifacts/")

    def other_copies(self) -> list[dict[str, str]]:
        query = "select host, used from headwater.copies where id <> %s order by host, used"
        rows = self.database.execute(query, self._copy_id)
        return [{"host": host, "used": used.isoformat()} for host, used in rows]

    @contextmanager
    def _holding_lock(self) -> Iterator[None]:
        with self.database.locked():
            if not self._records_uploads():
                self._adopt()
            self._sync_working_copy()
            with super()._holding_lock():
                yield
            self.note_use()  # any purge meanwhile was made here

    def _records_uploads(self) -> bool:
        return RECORDS_UPLOADS in json.loads(self._load_marker() or "{}")

    def _adopt(self) -> None:
        log.info("Recording which objects in storage.bucket are this project's")
        runs = self._query_mlflow("select run_uuid from mlflow.tags where key = 'headwater.asset'")
        adopt(self.bucket, self.ledger, [run_id for (run_id,) in runs], self.store.root)
        self._write_marker(self.key)

    def _query_mlflow(self, query: str, *values: str) -> list[tuple[Any, ...]]:
        """Return a query's rows, or none if MLflow has yet to create its tables."""
        is_empty = self.database.execute("select to_regclass('mlflow.tags')") == [(None,)]
        return [] if is_empty else self.database.execute(query, *values)

    def _sync_working_copy(self) -> None:
        """Drop this machine's copies if another machine has purged, and fetch the receipts."""
        query = "select purged_to from headwater.copies where id = %s"
        if self.database.execute(query, self._copy_id) != [(self._last_purge(),)]:
            self.store.drop_working_copy()
            self.cache.delete()
            self.marts.unlink(missing_ok=True)
        self.note_use()
        self.mark_as_shared()
        wanted = {self.home / key: key for key in self.bucket.sizes("receipts/")}
        copies = {path.parent for path in self.receipts.glob("*/receipt.json")}
        for folder in copies - {path.parent for path in wanted}:
            shutil.rmtree(folder)
        for path, key in wanted.items():
            if not path.exists() and path.parent.parent == self.receipts:
                path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(path) as draft:
                    draft.write_bytes(self.bucket.read(key) or b"")

    def note_use(self) -> None:
        self.database.execute(
            "insert into headwater.copies values (%s, %s, current_date, %s) on conflict (id) do"
            " update set host = excluded.host, used = current_date, purged_to = excluded.purged_to",
            self._copy_id,
            socket.gethostname(),
            self._last_purge(),
        )

    def mark_as_shared(self) -> None:
        marker = json.loads(self._load_marker() or "") | {"shared": True}
        if super()._load_marker() != json.dumps(marker):  # a full disk must not stop `gc` here
            super()._save_marker(marker)

    def _last_purge(self) -> int:
        """Return the number of the last purge or receipt, which precede and follow deletions."""
        latest = next(self.ledger.history(Purge), None), next(self.ledger.history(Receipt), None)
        return max((entry.number for entry in latest if entry), default=0)

    @cached_property
    def _copy_id(self) -> str:
        """This working copy's id. A copy of it in another folder gets another."""
        if not (path := self.home / "copy").exists():
            path.write_text(secrets.token_hex(8))
        return self.key.hash("working copy", [path.read_text(), str(self.home)])

    def _save_marker(self, marker: dict[str, object]) -> None:
        self.database.execute(
            "insert into headwater.project values (%s, %s) on conflict ((true)) do update"
            " set marker = excluded.marker where project.key_check = excluded.key_check",
            marker["key_check"],
            json.dumps(marker | {RECORDS_UPLOADS: True}),
        )

    def _load_marker(self) -> str | None:
        rows = self.database.execute("select marker from headwater.project")
        return rows[0][0] if rows else None
