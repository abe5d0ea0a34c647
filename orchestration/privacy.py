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
from headwater.ledger.entries import Action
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
    if restrict and legal_hold:
        raise InputError("A request is a restriction or a legal hold. For both, open one of each.")
    action: Action = "hold" if legal_hold else "restrict" if restrict else "erase"
    draft = draft_request(context, *one_target(targets), action, received)
    recorded = record(context, [with_reference(draft, reference)])
    refresh_tags(context)
    return describe_requests(context, recorded)[0]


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
