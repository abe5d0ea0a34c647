"""What `Project.erase` does: choose the requests, say what they reach, and launch the job."""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from headwater.audit.erasure.receipt import JSON, PAGE
from headwater.audit.erasure.verification import leftovers
from headwater.audit.requests import (
    describe_requests,
    draft_expiry,
    draft_request,
    find_request,
    one_target,
    record,
)
from headwater.audit.trace import trace_rows
from headwater.errors import InputError
from headwater.ledger.entries import Method, Request
from headwater.orchestration.erasure.request_file import read_requests
from headwater.orchestration.erasure.sequence import (
    erasable,
    method_for,
    require_people_as_read,
    waiting,
)
from headwater.progress import log
from headwater.releases import MODEL_ASSETS
from headwater.steps.contract import Context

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
        if not (chosen := waiting(context)):
            raise InputError(
                "No erasure request is open. Name a --subject, --row, --mention or --source."
            )
    elif named == ["file"]:
        chosen = read_requests(context, Path(given["file"]), received)
    elif named == ["request"]:
        chosen = [erasable(context, given["request"])]
    elif named == ["expired"]:
        chosen = [expiry] if (expiry := draft_expiry(context)) else []
    else:
        chosen = [draft_request(context, *one_target(given), received=received)]
    require_people_as_read(context, chosen)
    distinct: dict[tuple[str, ...], Request] = {}
    for request in [*chosen, *context.workspace.ledger.requests("erasing")]:
        distinct.setdefault((request.target, *request.keys), request)
    return list(distinct.values())


def plan(context: Context, requests: Sequence[Request], method: Method | None) -> Json:
    """`tokens_retrained` estimates retraining: those of the current shards that were reached."""
    found = trace_rows(context, requests)
    models = filter(None, map(context.workspace.ledger.current, MODEL_ASSETS))
    described = zip(describe_requests(context, requests), requests, strict=True)
    return found | {
        "requests": [own | _unless_recorded(request) for own, request in described],
        "method": method_for(context, method),
        "receipt": None,
        "tokens_retrained": sum(
            model["tokens"]
            for model in found["models"]
            if model["current"] and model["asset"] in MODEL_ASSETS
        ),
        "tokens_total": int(sum(model.metrics["tokens"] for model in models)),
    }


def erase(
    context: Context, requests: Sequence[Request], method: Method | None, overrides: Sequence[str]
) -> Json:
    if not requests:
        return {"receipt": None, "held": False, "rows": 0, "tokens_retrained": 0, "tokens_total": 0}
    ids = {request.topic for request in record(context, requests)}
    with context.workspace.locked():
        requests = [r for r in context.workspace.ledger.requests() if r.topic in ids]
        # What was unlearned can still be erased exactly, and what was erased exactly stays so.
        due = [
            r
            for r in requests
            if r.state != "erased" or (r.method, method) == ("unlearn", "retrain")
        ]
        if due or any(leftovers(context, context.workspace.ledger.requests("erased"))):
            from headwater.orchestration.execution import run_erasure

            again = method if due else requests[-1].method
            run_erasure(context, [request.topic for request in due or requests], again, overrides)
        else:
            log.info("That was erased earlier, and nothing of it has come back.")
    folder = context.workspace.receipts / str(
        find_request(context, (due or requests)[-1].topic).receipt
    )
    receipt: Json = json.loads((folder / JSON).read_bytes())
    releases = [model["release"] for model in receipt["models"] if model["release"]]
    held = receipt["not_rebuilt"] or any(r["champion"] != r["candidate"] for r in releases)
    return {"receipt": str(folder / JSON), "page": str(folder / PAGE), "held": bool(held)} | receipt


def _unless_recorded(request: Request) -> Json:
    return {} if request.number else {"id": None, "state": "new"}
