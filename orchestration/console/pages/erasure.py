"""An erasure's plan, its confirmation and its receipt."""

from typing import Annotated

from fastapi import APIRouter, Form
from fastapi.responses import Response

from headwater.audit.erasure.letter import receipt_file
from headwater.audit.erasure.receipt import PAGE
from headwater.errors import InputError
from headwater.orchestration.console.visit import Privacy, Reading, download, stored_page
from headwater.orchestration.erasure.sequence import find_erasure
from headwater.progress import duration

router = APIRouter()


@router.get("/erasure")
def plan(visit: Privacy, request: str | None = None, expired: bool = False) -> Response:
    plan = visit.project.erase(request=request, expired=expired, dry_run=True)
    return visit.page("plan", plan=plan, expired=expired, time=duration(60 * plan["minutes"]))


@router.post("/erasure")
def confirm(
    visit: Privacy,
    requests: Annotated[str, Form()] = "",
    expired: Annotated[bool, Form()] = False,
    confirmed: Annotated[bool, Form()] = False,
) -> Response:
    """Erase the requests that the plan showed, and none that was opened since."""
    ids = [find_erasure(visit.context, request_id).id for request_id in requests.split()]
    if not (confirmed and (ids or expired)):
        raise InputError("Nothing was erased. Read the plan, and tick the box to confirm it.")
    return visit.launch("erase", requests=ids, expired=expired)


@router.get("/receipts/{receipt_id}")
def receipt(visit: Reading, receipt_id: str) -> Response:
    return stored_page(receipt_file(visit.context, receipt_id, PAGE))


@router.get("/receipts/{receipt_id}/signed")
def signed_receipt(visit: Reading, receipt_id: str) -> Response:
    content = receipt_file(visit.context, receipt_id).read_bytes()
    return download(content, f"receipt-{receipt_id}.json", "application/json")
