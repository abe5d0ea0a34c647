"""What an erasure must leave: the rows under a legal hold or a restriction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from headwater.audit.matching import rows_under, with_copies
from headwater.ledger.entries import Request
from headwater.lineage.restrictions import covered_by
from headwater.steps.contract import Context

_NAMES = {"hold": "legal hold", "restrict": "restriction"}


@dataclass(frozen=True)
class Conflict:
    request: Request  # to erase
    kept: list[str]  # a copy key for each of its rows that must stay
    by: list[Request]
    is_total: bool  # it could erase nothing

    def describe(self) -> dict[str, Any]:
        return {
            "request": self.request.id if self.request.number else None,
            "rows": len(self.kept),
            "by": [describe_protection(protection) for protection in self.by],
        }


def protections(context: Context) -> list[Request]:
    """List the open holds and restrictions, with every stored row that they reach by now."""
    return with_copies(
        context, [r for r in context.workspace.ledger.requests("open") if r.action != "erase"]
    )


def conflicts_of(context: Context, requests: Sequence[Request]) -> list[Conflict]:
    if not (requests and (protecting := protections(context))):
        return []
    whole = [request.model_copy(update={"kept": []}) for request in requests]
    rows, conflicts = rows_under(context.workspace, whole), []
    protected = rows.filter(covered_by(protecting))
    for request in whole if protected.height else ():
        if (kept := protected.filter(covered_by([request]))).height:
            by = [other for other in protecting if kept.filter(covered_by([other])).height]
            is_total = kept.height == rows.filter(covered_by([request])).height
            conflicts.append(Conflict(request, kept["copy_key"].to_list(), by, is_total))
    return conflicts


def erasable_now(context: Context, requests: Sequence[Request]) -> list[Request]:
    """Leave out the open requests of which every row must be kept."""
    conflicts = conflicts_of(context, [request for request in requests if request.state == "open"])
    blocked = {conflict.request.id for conflict in conflicts if conflict.is_total}
    return [request for request in requests if request.id not in blocked]


def describe_protection(request: Request) -> dict[str, Any]:
    return {"id": request.id, "kind": _NAMES[request.action], "reference": request.reference}


def why_blocked(conflicts: Sequence[Conflict]) -> str:
    by = {request.id: request for conflict in conflicts for request in conflict.by}.values()
    named = (f"the {_NAMES[r.action]} {r.id}" + f" ({r.reference})" * bool(r.reference) for r in by)
    return (
        f"Nothing was erased: every row is kept by {' and '.join(named)}."
        " `headwater requests cancel ID` lifts a hold or a restriction."
    )
