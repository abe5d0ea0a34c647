"""The JSON API, for a ticket system. docs/console.md describes it."""

import json
from typing import Any

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse, Response

from headwater.audit.erasure.letter import receipt_file
from headwater.audit.requests import describe_requests, find_request
from headwater.orchestration.console import jobs
from headwater.orchestration.console.fields import Decision, Erasure, NewRequest, Target, Trace
from headwater.orchestration.console.visit import Privacy, Reading, Releasing
from headwater.orchestration.erasure.sequence import find_erasure

Json = dict[str, Any]

router = APIRouter(prefix="/api")


@router.get("/status")
def status(visit: Reading) -> Json:
    return visit.project.status()


@router.post("/trace")
def trace(visit: Privacy, target: Trace) -> Json:
    return visit.project.trace(**target.model_dump())


@router.post("/access")
def access(visit: Privacy, target: Target) -> Response:
    return visit.access_file(target.model_dump())


@router.get("/requests")
def list_requests(visit: Reading) -> list[Json]:
    return visit.project.requests()


@router.post("/requests")
def open_request(visit: Privacy, request: NewRequest) -> Json:
    return visit.project.open_request(**request.options())


@router.get("/requests/{request_id}")
def show_request(visit: Reading, request_id: str) -> Json:
    return describe_requests(visit.context, [find_request(visit.context, request_id)])[0]


@router.post("/requests/{request_id}/cancel")
def cancel_request(visit: Privacy, request_id: str) -> Json:
    return visit.project.cancel_request(request_id)


@router.get("/requests/{request_id}/letter")
def letter(visit: Reading, request_id: str) -> Response:
    return PlainTextResponse(visit.project.letter(request_id))


@router.get("/receipts/{receipt_id}")
def receipt(visit: Reading, receipt_id: str) -> Json:
    return dict(json.loads(receipt_file(visit.context, receipt_id).read_bytes()))


@router.post("/erase/plan")
def plan(visit: Privacy, erasure: Erasure) -> Json:
    requests = erasure.requests or None
    return visit.project.erase(request=requests, expired=erasure.expired, dry_run=True)


@router.post("/erase", status_code=202)
def erase(visit: Privacy, erasure: Erasure) -> Json | None:
    requests = [find_erasure(visit.context, id_).id for id_ in erasure.requests]
    visit.launch("erase", requests=requests, expired=erasure.expired)
    return job(visit)


@router.get("/job")
def job(visit: Reading) -> Json | None:
    return jobs.latest_job(visit.context.workspace)


@router.post("/promote")
def promote(visit: Releasing, decision: Decision) -> Json:
    jobs.require_idle(visit.context.workspace)
    return visit.project.promote(decision.model, reason=decision.reason)


@router.post("/rollback")
def rollback(visit: Releasing, decision: Decision) -> Json:
    jobs.require_idle(visit.context.workspace)
    return visit.project.rollback(decision.model, reason=decision.reason)
