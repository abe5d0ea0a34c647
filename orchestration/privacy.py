"""Open and withdraw privacy requests, and trace what they would cover."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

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
from headwater.ledger.entries import Action, Request
from headwater.progress import log
from headwater.steps.contract import Context

Targets = Mapping[str, str | None]  # subject, row, mention and source


def open_request(
    context: Context,
    targets: Targets,
    restrict: bool,
    legal_hold: bool,
    reference: str | None,
    received: date | None,
) -> dict[str, Any]:
    draft = draft_request(context, *one_target(targets), _action(restrict, legal_hold), received)
    return _open(context, [with_reference(draft, reference)])[0]


def open_requests(
    context: Context,
    file: Path,
    restrict: bool,
    legal_hold: bool,
    reference: str | None,
    received: date | None,
) -> list[dict[str, Any]]:
    from headwater.orchestration.erasure.request_file import read_requests

    action = _action(restrict, legal_hold)
    return _open(context, read_requests(context, file, action, received, reference))


def _action(restrict: bool, legal_hold: bool) -> Action:
    if restrict and legal_hold:
        raise InputError("A request is a restriction or a legal hold. For both, open one of each.")
    return "hold" if legal_hold else "restrict" if restrict else "erase"


def _open(context: Context, drafts: list[Request]) -> list[dict[str, Any]]:
    recorded = record(context, drafts)
    refresh_tags(context)
    return describe_requests(context, recorded)


def withdraw_request(context: Context, request_id: str) -> dict[str, Any]:
    cancelled = cancel_request(context, request_id)
    refresh_tags(context)
    return describe_requests(context, [cancelled])[0]


def trace(
    context: Context, targets: Targets, model: str | None, export: Path | None, force: bool
) -> dict[str, Any]:
    """Trace rows or a model. `export` gets all that is stored of the rows, for access requests."""
    from headwater.audit.access import write_access_file
    from headwater.audit.export import require_writable
    from headwater.audit.subjects import UnclearSubjectError
    from headwater.audit.trace import trace_model, trace_rows

    named = [value for value in (*targets.values(), model) if value is not None]
    if len(named) != 1 or (model is not None and export):
        raise InputError(
            "Name exactly one of a subject, a row, a mention, a source and a model."
            " Only rows can be exported."
        )
    if model is not None:
        return trace_model(context, str(model))
    try:
        request = draft_request(context, *one_target(targets), "restrict")
    except UnclearSubjectError as near_match:
        if export:
            raise
        log.warning(str(near_match))
        return trace_rows(context, [])
    if export:
        context.workspace.require_writable()  # the disclosure is recorded
        require_writable(context, export, force)
        written = write_access_file(context, request, export)
        log.info(f"Wrote {written:,} rows to {export}. They are not minimized: read them first.")
    return trace_rows(context, [request])
