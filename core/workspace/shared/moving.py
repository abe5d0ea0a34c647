"""Move a project from its folder to the servers. It can be interrupted, and goes on next time."""

from __future__ import annotations

import json
import shutil
from typing import TYPE_CHECKING, Any, get_args

from filelock import FileLock

from headwater.errors import InputError
from headwater.progress import Progress, log
from headwater.storage.store import Namespace
from headwater.workspace.local import Workspace
from headwater.workspace.shared.uploads import RECORDS_UPLOADS

if TYPE_CHECKING:
    from headwater.workspace.shared.workspace import SharedWorkspace


def move_to_servers(local: Workspace, shared: SharedWorkspace) -> None:
    """The store stays, as the working copy. Dagster's list of past runs is not moved."""
    with FileLock(local.home / "run.lock", is_singleton=True), shared.database.locked():
        if not (lines := Workspace(local.folder).ledger.lines()):
            return
        if not shared.ledger.exists():
            log.info("Moving the project to storage.database and storage.bucket")
            local.settle_in()
            local.store.sweep()
            _copy_files(local, shared)
            _copy_mlflow(local, shared)
            shared.database.ask(  # in one transaction, which makes the move
                "delete from headwater.project; insert into headwater.project values (%s, %s);"
                " insert into headwater.ledger"
                " select number, line from unnest(%s) with ordinality as lines (line, number)",
                local.key.hash("key check", None),
                json.dumps(json.loads(local.marker.read_text()) | {RECORDS_UPLOADS: True}),
                [line.decode() for line in lines],
            )
            shared.note_use()
        elif shared.ledger.lines()[: len(lines)] != lines:
            raise InputError(
                f"{local.home} and storage.database hold different histories. Name an empty"
                " database, or move that folder away to use the shared project."
            )
        shared.mark_as_shared()
        if local.artifacts.root.exists():
            shutil.rmtree(local.artifacts.root)
        for path in [*local.home.glob("mlflow.db*"), local.ledger.path]:
            path.unlink()


def _copy_files(local: Workspace, shared: SharedWorkspace) -> None:
    objects = [
        (namespace, name)
        for namespace in get_args(Namespace)
        for name in local.store.names(namespace)
    ]
    if shared.store.holds_another_project():
        raise InputError("storage.bucket holds another project. Name a prefix that is not in use.")
    files = [p for root in (local.artifacts.root, local.receipts) for p in root.rglob("*")]
    progress = Progress("Uploading", len(objects) + len(files))
    for found in objects:
        shared.store.upload(*found, local.store.open(*found))
        progress.advance()
    for path in files:
        if path.is_file():
            shared.bucket.upload(path.relative_to(local.home).as_posix(), path)
        progress.advance()


def _copy_mlflow(local: Workspace, shared: SharedWorkspace) -> None:
    """Table by table, since the ledger names MLflow's own ids and MLflow cannot import them."""
    import sqlalchemy as sql

    from headwater.workspace.mlflow_client import ProjectClient

    def moved(value: Any) -> Any:
        is_path = isinstance(value, str) and value.startswith(local.artifacts.uri)
        return value.replace(local.artifacts.uri, shared.artifacts.uri) if is_path else value

    for workspace in (local, shared):
        ProjectClient(workspace)  # which makes the tables, or checks their age
    old, new = (sql.create_engine(w.mlflow_uri, poolclass=sql.NullPool) for w in (local, shared))
    (schema := sql.MetaData()).reflect(new)
    with old.connect() as source, new.begin() as target:
        for table in reversed(schema.sorted_tables):
            target.execute(table.delete())
        for table in schema.sorted_tables:
            for rows in source.execute(table.select()).mappings().partitions(10_000):
                target.execute(table.insert(), [{k: moved(v) for k, v in r.items()} for r in rows])
        target.exec_driver_sql(
            "select setval(pg_get_serial_sequence('experiments', 'experiment_id'),"
            " max(experiment_id) + 1) from experiments"
        )
