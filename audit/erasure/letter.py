"""Read a stored receipt, and restate one request's part of it as a letter to the person."""

import json
from pathlib import Path

from headwater.audit.reports import render
from headwater.audit.requests import find_request
from headwater.errors import InputError
from headwater.hashing import digest_file
from headwater.ledger.entries import Receipt
from headwater.steps.contract import Context
from headwater.workspace.continuity import RECEIPT


def receipt_file(context: Context, receipt_id: str, name: str = RECEIPT) -> Path:
    """Return one of a receipt's files, if it is as it was written."""
    entry = context.workspace.ledger.latest(Receipt, receipt_id)
    if not entry or name not in entry.files:
        raise InputError("No receipt has that id. `headwater requests` lists them.")
    path = context.workspace.receipts / entry.id / name
    if not path.is_file() or digest_file(path) != entry.files[name]:
        raise InputError(f"{path} is missing or was changed. Restore it from a backup.")
    return path


def write_letter(context: Context, request_id: str) -> str:
    """Return the letter. It has no path or hash, and nothing of the other requests in its batch."""
    request = find_request(context, request_id)
    if request.state != "erased" or not request.receipt:
        raise InputError(f"{request_id} is not a completed erasure, so it has no letter yet.")
    receipt = json.loads(receipt_file(context, request.receipt).read_bytes())
    # Receipts of earlier releases lack some of these fields.
    [listed] = (entry for entry in receipt["requests"] if entry["id"] == request.id)
    beyond_reach = {"kept_by_server": []} | receipt["beyond_reach"]
    return render(
        "letter.txt",
        request={"awaits_model": False, "reference": None} | listed,
        issued_at=receipt["issued_at"],
        kept=sum(kept["rows"] for kept in receipt.get("kept", ()) if kept["request"] == request.id),
        models=receipt["models"],
        is_approximate=any(m["state"] == "approximately unlearned" for m in receipt["models"]),
        beyond_reach=beyond_reach,
        declared=context.settings.declarations,
    )
