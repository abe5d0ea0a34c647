"""Requests, traces and erasure."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, cast, get_args

from headwater.audit.registry import refresh_tags
from headwater.audit.requests import (
    cancel_request,
    describe_requests,
    draft_request,
    one_target,
    record,
    with_reference,
)
from headwater.errors import InputError
from headwater.ledger.entries import Action, Method
from headwater.orchestration.api.base import Base, StrPath
from headwater.progress import log
from headwater.settings.loading import (
    format_overrides,
)


class Privacy(Base):
    def requests(self) -> list[dict[str, Any]]:
        """Every erasure, restriction and hold, with its deadline and how many rows it covers."""
        context = self._context_to_repair()
        return describe_requests(context, context.workspace.ledger.requests())

    def open_request(
        self,
        *,
        subject: str | None = None,
        row: str | None = None,
        mention: str | None = None,
        source: str | None = None,
        restrict: bool = False,
        legal_hold: bool = False,
        reference: str | None = None,
        received: date | None = None,
    ) -> dict[str, Any]:
        """Stop using some data from now on. Nothing is deleted until `erase` completes it.

        With `restrict`, the data is not used and not deleted. With `legal_hold`, it stays in use
        and is not deleted. `reference` is your own, such as a case number.
        """
        if restrict and legal_hold:
            raise InputError(
                "A request is a restriction or a legal hold. Open one of each for both."
            )
        target = one_target({"subject": subject, "row": row, "mention": mention, "source": source})
        context = self._context_to_repair()
        action: Action = "hold" if legal_hold else "restrict" if restrict else "erase"
        draft = with_reference(draft_request(context, *target, action, received), reference)
        recorded = record(context, [draft])
        refresh_tags(context)
        return describe_requests(context, recorded)[0]

    def cancel_request(self, request_id: str) -> dict[str, Any]:
        """Withdraw an open request, or lift a restriction or a hold."""
        context = self._context_to_repair()
        cancelled = cancel_request(context, request_id)
        refresh_tags(context)
        return describe_requests(context, [cancelled])[0]

    def trace(
        self,
        *,
        subject: str | None = None,
        row: str | None = None,
        mention: str | None = None,
        source: str | None = None,
        model: str | None = None,
        export: StrPath | None = None,
        force: bool = False,
    ) -> dict[str, Any]:
        """What some rows reached, or what a model learned from.

        `export` writes all that is stored of those rows to a file, for an access request. Only
        `force` overwrites one.
        """
        from headwater.audit.access import write_access_file
        from headwater.audit.export import require_writable
        from headwater.audit.subjects import UnclearSubjectError
        from headwater.audit.trace import trace_model, trace_rows

        given = {"subject": subject, "row": row, "mention": mention, "source": source}
        named = [value for value in (*given.values(), model) if value is not None]
        if len(named) != 1 or (model is not None and export):
            raise InputError(
                "Name exactly one of a subject, a row, a mention, a source and a model."
                " Only rows can be exported."
            )
        context = self._context()
        if model is not None:
            return trace_model(context, str(model))
        try:
            request = draft_request(context, *one_target(given), "restrict")
        except UnclearSubjectError as near_match:
            if export:
                raise
            log.warning(str(near_match))
            return trace_rows(context, [])
        if export:
            context.workspace.require_writable()  # the disclosure is recorded
            require_writable(context, Path(export), force)
            written = write_access_file(context, request, Path(export))
            log.info(
                f"Wrote {written:,} rows to {export}. They are not minimized: read them first."
            )
        return trace_rows(context, [request])

    def erase(
        self,
        *,
        subject: str | None = None,
        row: str | None = None,
        mention: str | None = None,
        source: str | None = None,
        file: StrPath | None = None,
        request: str | None = None,
        expired: bool = False,
        received: date | None = None,
        method: str | None = None,
        dry_run: bool = False,
        overrides: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Erase, rebuild, purge and issue a receipt, without asking. It cannot be undone.

        With nothing named, it completes every erasure request that is open or was interrupted.
        `method` is "retrain", unless it is "unlearn" or an interrupted erasure's was.
        """
        from headwater.orchestration.erasure.command import choose_requests, erase, plan

        if method not in (None, *get_args(Method)):
            raise InputError('The method of an erasure is "retrain" or "unlearn".')
        how = cast("Method | None", method)
        given = {"subject": subject, "row": row, "mention": mention, "source": source}
        context = self._context_to_repair(overrides)
        requests = choose_requests(
            context, given | {"file": file, "request": request, "expired": expired}, received
        )
        if dry_run:
            return plan(context, requests, how)
        return erase(context, requests, how, format_overrides(overrides or {}))
