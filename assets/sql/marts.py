"""Build the lineage marts with dbt, and query them. They hold no text and no pseudonyms."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from headwater.assets.sql.dbt import DATABASE, LINEAGE, invoke, manifest, parsed_project
from headwater.audit.mart_inputs import COLUMNS, current_builds, mart_inputs
from headwater.errors import InputError
from headwater.hashing import digest, digest_package
from headwater.lineage.restrictions import Restrictions, today
from headwater.progress import log
from headwater.steps.contract import Context

Json = dict[str, Any]

_OFFLINE: Any = {"autoinstall_known_extensions": False, "enable_external_access": False}


def marts() -> dict[str, str]:
    """Map each mart's name to its description."""
    nodes = manifest(LINEAGE)["nodes"].values()
    models = (n for n in nodes if n["resource_type"] == "model" and "marts" in n["fqn"])
    return dict(sorted((node["name"], node["description"]) for node in models))


@contextmanager
def opened_marts(context: Context) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open the marts read-only, rebuilding them if stale. Readers never wait for a lock."""
    workspace = context.workspace
    if not current_builds(context):
        raise InputError("The project has no version yet. Make one with `headwater run`.")
    restrictions = Restrictions.in_force(workspace, context.settings).summary()
    code = [digest_package(LINEAGE), digest_package("headwater.audit")]
    stamp = digest([workspace.ledger.hashes()[-1], today(), restrictions, code])
    if _stamp_of(workspace.marts) != stamp:
        _build(context, stamp)
    with duckdb.connect(workspace.marts, read_only=True, config=_OFFLINE) as db:
        yield db


def query(db: duckdb.DuckDBPyConnection, sql: str) -> list[Json]:
    try:
        result = db.sql(sql)
        rows = [] if result is None else result.pl().to_dicts()
    except duckdb.Error as error:
        cause = str(error).partition("\n\n")[0].replace("\n", " ")
        raise InputError(f"{cause} `headwater sql` lists the tables.") from None
    return list(json.loads(json.dumps(rows, default=_json_value)))


def _json_value(value: Any) -> Any:
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "as_integer_ratio"):  # a sum of counts arrives as a decimal
        return int(value) if value == int(value) else float(value)
    return str(value)


def _stamp_of(path: Path) -> str | None:
    try:
        with duckdb.connect(path, read_only=True, config=_OFFLINE) as db:
            return str(db.sql("from built.stamp").fetchall()[0][0])
    except duckdb.Error:
        return None


def _build(context: Context, stamp: str) -> None:
    context.workspace.require_writable()
    log.info("Building the lineage marts")
    with context.workspace.store.unswept(), context.workspace.store.scratch() as folder:
        project = Path(shutil.copytree(parsed_project(LINEAGE), folder / "dbt"))
        with duckdb.connect(project / DATABASE) as db:
            db.execute("create schema input")
            for name, columns in COLUMNS.items():
                definitions = ", ".join(f'"{column}" {kind}' for column, kind in columns.items())
                db.execute(f"create table input.{name} ({definitions})")
            for name, frame in mart_inputs(context):
                db.from_arrow(frame.select(*COLUMNS[name]).to_arrow()).insert_into(f"input.{name}")
        invoke(project, "build")
        draft = folder / "marts.duckdb"
        with duckdb.connect(draft) as db:
            built = str(project / DATABASE).replace("'", "''")
            db.execute(f"attach '{built}' as scratch (read_only)")
            for name in marts():
                db.execute(f"create table {name} as from scratch.{name}")
            db.execute("create schema built; create table built.stamp as select ?", [stamp])
        draft.replace(context.workspace.marts)
