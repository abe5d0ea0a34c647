"""What each model learned from, who did what, and the audit pack."""

from datetime import UTC, datetime
from heapq import nlargest

from fastapi import APIRouter
from fastapi.responses import Response

from headwater.audit.cards import model_facts
from headwater.audit.pack.evidence import models_in_use
from headwater.ledger.entries import Attestation, Export, Receipt, Release, Request
from headwater.orchestration.console.jobs import pack_file
from headwater.orchestration.console.visit import Reading, download

router = APIRouter(prefix="/audit")

_ENTRIES_SHOWN = 30


@router.get("")
def audit(visit: Reading) -> Response:
    context = visit.context
    ledger, pack = context.workspace.ledger, pack_file(context.workspace)
    kinds = (Request, Receipt, Release, Export, Attestation)
    entries = (entry for kind in kinds for entry in ledger.history(kind))
    return visit.page(
        "audit",
        models=[model_facts(context, build) for build in models_in_use(context)],
        entries=nlargest(_ENTRIES_SHOWN, entries, lambda entry: entry.number),
        packed_at=datetime.fromtimestamp(pack.stat().st_mtime, UTC) if pack.exists() else None,
    )


@router.post("/pack")
def write_pack(visit: Reading) -> Response:
    return visit.launch("audit")


@router.get("/pack")
def download_pack(visit: Reading) -> Response:
    pack = pack_file(visit.context.workspace)
    return download(pack.read_bytes(), pack.name, "application/zip")
