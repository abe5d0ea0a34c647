"""What `Project.erase` does: choose the requests, say what they reach, and launch the job."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from headwater.audit.erasure.conflicts import conflicts_of
from headwater.audit.erasure.receipt import PAGE
from headwater.audit.erasure.verification import leftovers
from headwater.audit.requests import (
    describe_requests,
    draft_request,
    expiry_of,
    find_request,
    one_target,
    record,
    require_past,
)
from headwater.audit.trace import trace_rows
from headwater.errors import InputError
from headwater.ledger.entries import ErasureMethod, Request
from headwater.lineage.releases import fallback_champion, last_release, model_specs
from headwater.lineage.restrictions import Restrictions, cutoffs
from headwater.orchestration.erasure.request_file import read_requests
from headwater.orchestration.erasure.sequence import (
    erasable,
    in_full,
    method_for,
    open_erasures,
)
from headwater.progress import log
from headwater.steps.contract import Context
from headwater.workspace.continuity import RECEIPT

Json = dict[str, Any]


def choose_requests(
    context: Context, given: Mapping[str, Any], received: date | None
) -> list[Request]:
    """Nothing is recorded yet. An interrupted erasure always comes along."""
    named = [name for name, value in given.items() if value is not None and value is not False]
    if len(named) > 1:
        raise InputError(
            f"Name one thing to erase, not {' and '.join(named)}. A file can list many."
        )
    if not named:
        if not (chosen := open_erasures(context)):
            raise InputError(
                "No erasure request is open. Name a --subject, --row, --mention or --source."
            )
    elif named == ["file"]:
        chosen = read_requests(context, Path(given["file"]), received)
    elif named == ["request"]:
        chosen = [erasable(context, given["request"])]
    elif named == ["expired"]:
        require_past(context.settings.as_of)
        chosen = [expiry] if (expiry := expiry_of(context)) else []
    else:
        chosen = [draft_request(context, *one_target(given), received=received)]
    distinct: dict[tuple[Any, ...], Request] = {}
    for request in [*chosen, *context.workspace.ledger.requests("erasing")]:
        distinct.setdefault((request.target, *request.keys, *(request.scopes or ())), request)
    return list(distinct.values())


def plan(context: Context, chosen: Sequence[Request], method: ErasureMethod | None) -> Json:
    """`tokens_retrained` estimates retraining: those of the current shards that were reached."""
    conflicts = conflicts_of(context, chosen)
    kept = {conflict.request.id: conflict.kept for conflict in conflicts}
    requests = [
        r.model_copy(update={"kept": kept.get(r.id, r.kept)}) for r in in_full(context, chosen)
    ]
    found = trace_rows(context, requests)
    models = filter(None, map(context.workspace.ledger.current, model_specs(context.workspace)))
    described = zip(describe_requests(context, requests), requests, strict=True)
    return found | {
        "requests": [own | _unless_recorded(request) for own, request in described],
        "method": method_for(context, method),
        "kept": [conflict.describe() for conflict in conflicts],
        "cutoffs": {
            source: day.isoformat()
            for request in chosen
            if request.target == "expired"
            for source, day in cutoffs(request).items()
        },
        "champions": list(_champions_lost(context, requests)),
        "receipt": None,
        "tokens_retrained": sum(
            model["tokens"]
            for model in found["models"]
            if model["current"] and model["asset"] in model_specs(context.workspace)
        ),
        "tokens_total": int(sum(model.metrics["tokens"] for model in models)),
    }


def erase(
    context: Context,
    chosen: Sequence[Request],
    method: ErasureMethod | None,
    overrides: Sequence[str],
) -> Json:
    context.workspace.require_writable()
    totals = (conflict for conflict in conflicts_of(context, chosen) if conflict.is_total)
    waiting = [conflict.describe() for conflict in totals]
    if not (possible := in_full(context, chosen)):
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
        due = [
            r
            for r in requests
            if r.state != "erased"
            or r.id in widened
            or (r.method, method) == ("unlearn", "retrain")
        ]
        if due or any(leftovers(context, context.workspace.ledger.requests("erased"))):
            from headwater.orchestration.execution import run_erasure

            again = method if due else requests[-1].method
            run_erasure(context, [request.id for request in due or requests], again, overrides)
        else:
            log.info("That was erased earlier, and nothing of it has come back.")
    folder = context.workspace.receipts / str(
        find_request(context, (due or requests)[-1].id).receipt
    )
    receipt: Json = json.loads((folder / RECEIPT).read_bytes())
    releases = [model["release"] for model in receipt["models"] if model["release"]]
    held = receipt["not_rebuilt"] or any(r["champion"] != r["candidate"] for r in releases)
    files = {"receipt": str(folder / RECEIPT), "page": str(folder / PAGE)}
    return files | {"held": bool(held), "waiting": waiting} | receipt


def _champions_lost(context: Context, requests: Sequence[Request]) -> Iterator[Json]:
    """Yield each champion that would be deleted, with the earlier one that could stand in."""
    workspace, settings = context.workspace, context.settings
    erased = Restrictions.of(list(requests))
    for asset in model_specs(context.workspace):
        release = last_release(workspace, settings, asset)
        champion = release and release.champion
        if champion and erased.tainted_rows(workspace, workspace.ledger.build(champion.build)):
            fallback = fallback_champion(workspace, settings, asset, requests)
            yield {
                "asset": asset,
                "name": champion.name,
                "version": champion.registry_version,
                "fallback": fallback and fallback.registry_version,
            }


def _unless_recorded(request: Request) -> Json:
    return {} if request.number else {"id": None, "state": "new"}
