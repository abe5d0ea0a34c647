"""Move a project from its folder to the servers. An interrupted move resumes next time."""

import json
import shutil
from typing import Any, get_args

import sqlalchemy as sql
from filelock import FileLock

from headwater.errors import InputError
from headwater.progress import Progress, log
from headwater.storage.store import Namespace
from headwater.workspace.local import Workspace
from headwater.workspace.mlflow_client import ProjectClient
from headwater.workspace.shared.database import RECORDS_UPLOADS
from headwater.workspace.shared.workspace import SharedWorkspace


def move_to_servers(local: Workspace, shared: SharedWorkspace) -> None:
    """Move all but Dagster's list of past runs. The local store stays, as the working copy."""
    with FileLock(local.home / "run.lock", is_singleton=True), shared.database.locked():
        if not (lines := Workspace(local.folder).ledger.lines()):
            return
        if not shared.ledger.exists():
            log.info("Moving the project to storage.database and storage.bucket")
            local.open_project()
            local.store.sweep()
            _copy_files(local, shared)
            _copy_mlflow(local, shared)
            shared.database.execute(  # one transaction, whose commit completes the move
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
    objects = [(space, name) for space in get_args(Namespace) for name in local.store.names(space)]
    if shared.store.holds_another_project():
        raise InputError("storage.bucket holds another project. Name a prefix that is not in use.")
    files = [*local.artifacts.root.rglob("*"), *local.receipts.rglob("*")]
    progress = Progress("Uploading", len(objects) + len(files))
    for stored in objects:
        shared.store.upload(*stored, local.store.open(*stored))
        progress.advance()
    for path in files:
        if path.is_file():
            shared.bucket.upload(path.relative_to(local.home).as_posix(), path)
        progress.advance()


def _copy_mlflow(local: Workspace, shared: SharedWorkspace) -> None:
    """Copy MLflow's database table by table, since its API cannot keep the ids of its runs."""

    def relocate(value: Any) -> Any:
        is_path = isinstance(value, str) and value.startswith(local.artifacts.uri)
        return value.replace(local.artifacts.uri, shared.artifacts.uri) if is_path else value

    for workspace in (local, shared):
        ProjectClient(workspace)  # creates MLflow's tables, or checks their schema version
    old, new = (sql.create_engine(w.mlflow_uri, poolclass=sql.NullPool) for w in (local, shared))
    (schema := sql.MetaData()).reflect(new)
    with old.connect() as source, new.begin() as target:
        for table in reversed(schema.sorted_tables):
            target.execute(table.delete())
        for table in schema.sorted_tables:
            for rows in source.execute(table.select()).mappings().partitions(10_000):
                relocated = [{column: relocate(row[column]) for column in row} for row in rows]
                target.execute(table.insert(), relocated)
        target.exec_driver_sql(
            "select setval(pg_get_serial_sequence('experiments', 'experiment_id'),"
            " max(experiment_id) + 1) from experiments"
        )
