"""Carry out `Project.erase`: choose the requests, report what they reach, and launch the job."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, get_args

from headwater.assets.graph import graph_of
from headwater.audit.erasure.conflicts import conflicts_of
from headwater.audit.erasure.receipt import PAGE
from headwater.audit.erasure.verification import leftovers
from headwater.audit.outside_models import (
    awaiting_models,
    describe_import,
    imported_policy,
    imports_reached,
)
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
from headwater.ledger.entries import Build, ErasureMethod, Request
from headwater.lineage.overrides import with_champions_overrides
from headwater.lineage.releases import fallback_champion, last_release, model_specs
from headwater.lineage.restrictions import Restrictions, cutoffs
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
    method: Any,
    dry_run: bool,
    overrides: Fields,
) -> Json:
    """Complete the selected erasure or, with `dry_run`, describe what it would do."""
    if method not in (None, *get_args(ErasureMethod)):
        raise InputError('The method of an erasure is "retrain" or "unlearn".')
    chosen = _choose_requests(context, selection, received)
    if dry_run:
        return _plan(context, chosen, method)
    return _launch(context, chosen, method, overrides)


def _choose_requests(context: Context, selection: Fields, received: date | None) -> list[Request]:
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
        chosen = read_requests(context, Path(selection["file"]), received)
    elif named == ["request"]:
        chosen = [find_erasure(context, selection["request"])]
    elif named == ["expired"]:
        require_past(context.settings.as_of)
        chosen = [expiry] if (expiry := expiry_of(context)) else []
    else:
        chosen = [draft_request(context, *one_target(selection), received=received)]
    distinct: dict[tuple[Any, ...], Request] = {}
    for request in [*chosen, *context.workspace.ledger.requests("erasing")]:
        distinct.setdefault((request.target, *request.keys, *(request.scopes or ())), request)
    return list(distinct.values())


def _plan(context: Context, chosen: Sequence[Request], method: ErasureMethod | None) -> Json:
    """Describe what an erasure would do. `tokens_retrained` counts the shards that it reaches."""
    conflicts = conflicts_of(context, chosen)
    kept = {conflict.request.id: conflict.kept for conflict in conflicts}
    expanded = expand_requests(context, chosen)
    requests = [r.model_copy(update={"kept": kept.get(r.id, r.kept)}) for r in expanded]
    trace = trace_rows(context, requests)
    specs = model_specs(context.workspace)
    models = filter(None, map(context.workspace.ledger.current, specs))
    reached = [model for model in trace["models"] if model["current"] and model["asset"] in specs]
    imported = list(map(describe_import, imports_reached(context.workspace, requests)))
    if imported_policy(context.workspace):  # which is not trained here
        reached = [model for model in reached if model["asset"] != "policy"]
    described = zip(describe_requests(context, requests), requests, strict=True)
    return trace | {
        "requests": [facts | _unless_recorded(request) for facts, request in described],
        "method": method_for(context, method),
        "kept": [conflict.describe() for conflict in conflicts],
        "cutoffs": {
            source: day.isoformat()
            for request in chosen
            if request.target == "expired"
            for source, day in cutoffs(request).items()
        },
        "champions": list(_champions_lost(context, requests)),
        "imported_models": imported,
        "receipt": None,
        "tokens_retrained": sum(model["tokens"] for model in reached),
        "tokens_total": int(sum(model.metrics["tokens"] for model in models)),
        "minutes": _rebuild_seconds(context, reached) / 60 if trace["rows"] else 0.0,
    }


def _rebuild_seconds(context: Context, reached: Sequence[Json]) -> float:
    """Estimate an erasure's time from each step's last, and from each model's speed in training."""
    ledger, seconds = context.workspace.ledger, 0.0
    tokens = {model["asset"]: model["tokens"] for model in reached}
    for build in filter(None, map(ledger.current, graph_of(context))):
        trained = (b for b in ledger.history(Build, build.asset) if _tokens_trained(b))
        if last := next(trained, None):
            seconds += last.seconds * tokens.get(build.asset, 0) / _tokens_trained(last)
        else:
            seconds += build.seconds
    return seconds


def _tokens_trained(build: Build) -> float:
    return build.metrics.get("tokens_trained_now", build.metrics.get("tokens", 0))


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
        upgraded = {r.id for r in requests if r.method == "unlearn" and method == "retrain"}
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
