"""Evidence of what ran."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from headwater.assets.graph import graph_for
from headwater.continuity import MissingLedgerError
from headwater.errors import InputError
from headwater.ledger.book import BrokenLedgerError
from headwater.orchestration.api.base import Base, StrPath
from headwater.settings.operations import is_web_address


class Auditing(Base):
    def verify(
        self,
        *,
        receipt: StrPath | None = None,
        pack: StrPath | None = None,
        public_key: str | None = None,
    ) -> dict[str, Any]:
        """Recheck the ledger, the stored objects and past erasures. `ok` says how that went.

        With a `receipt` or an audit `pack`, only that is checked, and it needs no project.
        """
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
            context = self._context_to_repair()
        except (MissingLedgerError, BrokenLedgerError) as error:
            return {"ok": False, "problems": [str(error)], "public_key": None}
        with context.workspace.locked():
            return verify_project(context)

    def diff(self, first: str, second: str | None = None) -> dict[str, Any]:
        """Compare two versions of data or two models, or else one with the version before it."""
        from headwater.audit.differences import compare_versions

        return compare_versions(self._context(), str(first), second and str(second))

    def sql(self, query: str | None = None) -> list[dict[str, Any]]:
        """Query the lineage marts. Without a query, each is listed with its columns."""
        from headwater.assets.sql.marts import marts, opened_marts
        from headwater.assets.sql.marts import query as ask

        with opened_marts(self._context()) as db:
            if query is not None:
                return ask(db, query)
            return [
                {"table": name, "holds": meaning, "columns": db.table(name).columns}
                for name, meaning in marts().items()
            ]

    def audit(self, folder: StrPath, *, send: str | None = None) -> dict[str, Any]:
        """Write the audit pack. `send` is an OpenLineage server, to post the events to as well."""
        from headwater.assets.sql.marts import opened_marts, query
        from headwater.audit.pack.open_lineage import lineage_events, send_events
        from headwater.audit.pack.writing import TABLES, require_free, write_pack
        from headwater.steps.freshness import standings

        if send is not None and not is_web_address(send):
            raise InputError("The address to send to starts with http:// or https://. Correct it.")
        context, target = self._context(), Path(folder).expanduser().resolve()
        require_free(target)
        with context.workspace.locked():
            with opened_marts(context) as db:
                marts = {name: query(db, f"from {name}") for name in TABLES}
            result = write_pack(
                context, target, marts, standings(graph_for(context.settings), context)
            )
        if send:
            send_events(lineage_events(context), send)
        return result
