"""Carry out `Project.erase`: choose the requests, report what they reach, and launch the job."""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, get_args

from headwater.assets.graph import graph_of
from headwater.audit.erasure.conflicts import conflicts_of
from headwater.audit.erasure.receipt import PAGE
from headwater.audit.erasure.verification import leftovers
from headwater.audit.outside_models import awaiting_models
from headwater.audit.requests import (
    awaiting_retraining,
    draft_request,
    expiry_of,
    find_request,
    one_target,
    record,
    require_past,
    with_reference,
)
from headwater.errors import InputError
from headwater.ledger.entries import ErasureMethod, Request
from headwater.lineage.overrides import with_champions_overrides
from headwater.orchestration.erasure.planning import plan_erasure
from headwater.orchestration.erasure.request_file import read_requests
from headwater.orchestration.erasure.sequence import (
    expand_requests,
    find_erasure,
    method_for,
    open_erasures,
)
from headwater.orchestration.running import loading_aside
from headwater.progress import log
from headwater.steps.contract import Context
from headwater.workspace.continuity import RECEIPT

Json = dict[str, Any]
Fields = Mapping[str, Any]


def erase(
    context: Context,
    selection: Fields,
    received: date | None,
    reference: str | None,
    method: Any,
    dry_run: bool,
    overrides: Fields,
) -> Json:
    """Complete the selected erasure or, with `dry_run`, describe what it would do."""
    if method not in (None, *get_args(ErasureMethod)):
        raise InputError('The method of an erasure is "retrain" or "unlearn".')
    chosen = _choose_requests(context, selection, received, reference)
    if dry_run:
        return plan_erasure(context, chosen, method)
    return _launch(context, chosen, method, overrides)


def _choose_requests(
    context: Context, selection: Fields, received: date | None, reference: str | None
) -> list[Request]:
    """Return the selected requests and any interrupted erasure, without recording anything."""
    named = [name for name, value in selection.items() if value is not None and value is not False]
    if len(named) > 1:
        raise InputError(f"Name one thing to erase, not {' and '.join(named)}, or use a file.")
    if not named:
        if not (chosen := open_erasures(context) or awaiting_models(context.workspace)):
            raise InputError(
                "No erasure request is open. Name a --subject, --row, --mention or --source."
            )
    elif named == ["file"]:
        chosen = read_requests(context, Path(selection["file"]), "erase", received, reference)
    elif named == ["request"]:
        ids = selection["request"]
        chosen = [find_erasure(context, id_) for id_ in ([ids] if isinstance(ids, str) else ids)]
    elif named == ["expired"]:
        require_past(context.settings.as_of)
        chosen = [expiry] if (expiry := expiry_of(context)) else []
    else:
        draft = draft_request(context, *one_target(selection), received=received)
        chosen = [with_reference(draft, reference)]
    distinct: dict[tuple[Any, ...], Request] = {}
    for request in [*chosen, *context.workspace.ledger.requests("erasing")]:
        distinct.setdefault((request.target, *request.keys, *(request.scopes or ())), request)
    return list(distinct.values())


def _launch(
    context: Context, chosen: Sequence[Request], method: ErasureMethod | None, overrides: Fields
) -> Json:
    """Record the requests, run the job if anything is left to erase, and return the receipt."""
    context.workspace.require_writable()
    totals = (conflict for conflict in conflicts_of(context, chosen) if conflict.is_total)
    waiting = [conflict.describe() for conflict in totals]
    if not (possible := expand_requests(context, chosen)):
        nothing = dict.fromkeys(["rows", "tokens_retrained", "tokens_total"], 0)
        return {"receipt": None, "held": False, "kept": waiting, "waiting": []} | nothing
    # Those that must wait for a hold are recorded too. The job adds any unattributed rows.
    recorded = record(context, chosen)
    before = {request.id: (request.scopes, request.copies) for request in chosen}
    widened = {r.id for r in possible if before.get(r.id) != (r.scopes, r.copies)}
    ids = {request.id for request in possible} & {request.id for request in recorded}
    with context.workspace.locked():
        requests = [r for r in context.workspace.ledger.requests() if r.id in ids]
        # What was unlearned can still be erased exactly, and what was erased exactly stays so.
        is_exact = method_for(context, method) == "retrain"
        upgraded = {r.id for r in awaiting_retraining(context.workspace) if is_exact}
        due = [r for r in requests if r.state != "erased" or r.id in widened or r.id in upgraded]
        if due or any(leftovers(context, context.workspace.ledger.requests("erased"))):
            with_champions_overrides(context.workspace, overrides)  # it may ask for a private one
            again = method if due else requests[-1].method
            with loading_aside(list(graph_of(context).values())):
                from headwater.orchestration.execution import run_erasure

                run_erasure(context, [request.id for request in due or requests], again, overrides)
        else:
            log.info("That was erased earlier, and nothing of it has come back.")
    last = find_request(context, (due or requests)[-1].id)
    folder = context.workspace.receipts / str(last.receipt)
    receipt: Json = json.loads((folder / RECEIPT).read_bytes())
    releases = [model["release"] for model in receipt["models"] if model["release"]]
    held = receipt["not_rebuilt"] or any(r["champion"] != r["candidate"] for r in releases)
    files = {"receipt": str(folder / RECEIPT), "page": str(folder / PAGE)}
    return files | {"held": bool(held), "waiting": waiting} | receipt
