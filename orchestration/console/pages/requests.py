"""Look a person up, and open, list and withdraw requests. A person's id is only ever posted."""

import shutil
import tempfile
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, UploadFile
from fastapi.responses import Response

from headwater.audit.access import access_records
from headwater.audit.requests import describe_requests, draft_request, find_request, one_target
from headwater.audit.trace import trace_rows
from headwater.ledger.entries import Request
from headwater.lineage.restrictions import today
from headwater.orchestration.console.fields import NewRequest, Target, Terms
from headwater.orchestration.console.visit import Privacy, Reading, Visit, download, see

router = APIRouter()

_PER_PAGE = 50
_ROWS_SHOWN = 20


class Upload(Terms):
    file: UploadFile


@router.get("/requests")
def list_requests(
    visit: Reading, page: Annotated[int, Query(ge=1)] = 1, opened: int | None = None
) -> Response:
    return _listing(visit, visit.context.workspace.ledger.requests(), page, opened=opened)


@router.post("/requests/search")
def search(visit: Reading, ticket: Annotated[str, Form()]) -> Response:
    wanted, requests = ticket.strip().casefold(), visit.context.workspace.ledger.requests()
    found = [r for r in requests if wanted in f"{r.id} {r.reference or ''}".casefold()]
    return _listing(visit, found, 1, ticket=ticket)


def _listing(visit: Visit, requests: list[Request], page: int, **notes: Any) -> Response:
    def urgency(request: Request) -> tuple[bool, date, int]:
        is_open = request.state in ("open", "erasing")
        is_due = is_open and request.action == "erase"
        return not is_open, (is_due and request.deadline) or date.max, -request.number

    ordered, start = sorted(requests, key=urgency), (page - 1) * _PER_PAGE
    return visit.page(
        "requests",
        requests=describe_requests(visit.context, ordered[start : start + _PER_PAGE]),
        total=len(ordered),
        waiting=sum(r.action == "erase" and r.state in ("open", "erasing") for r in ordered),
        start=start,
        page=page,
        notes=notes,
        today=today(),
    )


@router.post("/people")
def look_up(visit: Privacy, target: Annotated[Target, Form()]) -> Response:
    context, (kind, value) = visit.context, one_target(target.model_dump())
    request = draft_request(context, kind, value, "restrict")
    return visit.page(
        "person",
        kind=kind,
        value=value,
        trace=trace_rows(context, [request]),
        records=access_records(context, request, _ROWS_SHOWN),
        today=today(),
    )


@router.post("/people/export")
def export(visit: Privacy, target: Annotated[Target, Form()]) -> Response:
    return visit.access_file(target.model_dump())


@router.post("/requests")
def open_request(visit: Privacy, request: Annotated[NewRequest, Form()]) -> Response:
    return see(f"/requests/{visit.project.open_request(**request.options())['id']}")


@router.post("/requests/file")
def open_requests(visit: Privacy, upload: Annotated[Upload, Form()]) -> Response:
    suffix = Path(upload.file.filename or "").suffix
    with tempfile.TemporaryDirectory() as folder:
        # Messages name the file, and the name that it came with may be a person's.
        path = Path(folder, "requests" + (suffix if suffix[1:].isalnum() else "")[:10])
        with path.open("wb") as copy:
            shutil.copyfileobj(upload.file.file, copy)
        opened = visit.project.open_requests(**upload.options() | {"file": path})
    return see(f"/requests?opened={len(opened)}")


@router.get("/requests/{request_id}")
def show_request(visit: Reading, request_id: str) -> Response:
    context = visit.context
    request = find_request(context, request_id)
    entries = context.workspace.ledger.history(Request, request_id)
    first_in_each_state = {entry.state: entry for entry in entries}.values()
    return visit.page(
        "request",
        request=describe_requests(context, [request])[0],
        history=sorted(first_in_each_state, key=lambda entry: entry.number),
        letter=visit.project.letter(request_id) if request.state == "erased" else None,
    )


@router.get("/requests/{request_id}/letter")
def letter(visit: Reading, request_id: str) -> Response:
    return download(visit.project.letter(request_id), f"letter-{request_id}.txt", "text/plain")


@router.post("/requests/{request_id}/cancel")
def cancel(visit: Privacy, request_id: str) -> Response:
    return see(f"/requests/{visit.project.cancel_request(request_id)['id']}")


@router.post("/requests/{request_id}/attest")
def attest(visit: Privacy, request_id: str, reason: Annotated[str, Form()]) -> Response:
    return see(f"/requests/{visit.project.attest(request_id, reason=reason)['id']}")
