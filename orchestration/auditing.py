"""Verify a project, query its lineage tables and write its audit pack."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from headwater.assets.graph import graph_of
from headwater.errors import InputError
from headwater.ledger.chain import BrokenLedgerError
from headwater.settings.operations import is_web_address
from headwater.steps.contract import Context
from headwater.steps.freshness import asset_statuses
from headwater.workspace.continuity import MissingLedgerError

File = str | PathLike[str] | None


def verify(
    open_project: Callable[[], Context], receipt: File, pack: File, public_key: str | None
) -> dict[str, Any]:
    """Verify a receipt, a pack or else the project, which only then is opened."""
    from headwater.audit.erasure.verification import verify_project, verify_receipt
    from headwater.audit.pack.manifest import verify_pack

    if receipt is not None and pack is not None:
        raise InputError("Name either a receipt or a pack.")
    if receipt is not None:
        return verify_receipt(Path(receipt), public_key)
    if pack is not None:
        return verify_pack(Path(pack), public_key)
    if public_key is not None:
        raise InputError("A public key is for checking a receipt or a pack. Name that too.")
    try:
        context = open_project()
    except (MissingLedgerError, BrokenLedgerError) as error:
        return {"ok": False, "problems": [str(error)], "public_key": None}
    with context.workspace.locked():
        return verify_project(context)


def query_marts(context: Context, sql: str | None) -> list[dict[str, Any]]:
    """Return a query's rows or, without a query, each mart with its meaning and columns."""
    from headwater.assets.sql.marts import marts, opened_marts, query

    with opened_marts(context) as db:
        if sql is not None:
            return query(db, sql)
        return [
            {"table": name, "holds": meaning, "columns": db.table(name).columns}
            for name, meaning in marts().items()
        ]


def write_audit(context: Context, folder: Path, send: str | None) -> dict[str, Any]:
    from headwater.assets.sql.marts import opened_marts, query
    from headwater.audit.pack.open_lineage import lineage_events, send_events
    from headwater.audit.pack.writing import TABLES, require_free, write_pack

    if send is not None and not is_web_address(send):
        raise InputError("The address to send to must start with http:// or https://. Correct it.")
    require_free(folder)
    with context.workspace.locked():
        with opened_marts(context) as db:
            marts = {name: query(db, f"from {name}") for name in TABLES}
        statuses = asset_statuses(graph_of(context), context)
        result = write_pack(context, folder, marts, statuses)
    if send:
        send_events(lineage_events(context), send)
    return result
