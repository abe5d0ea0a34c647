"""Find the rows that an erasure must leave, because a legal hold or a restriction covers them."""

from collections.abc import Sequence
from dataclasses import dataclass

from headwater.audit import Json
from headwater.audit.matching import rows_under, with_copies, with_kept_rows
from headwater.ledger.entries import Request
from headwater.lineage.restrictions import covered_by
from headwater.steps.contract import Context

_NAMES = {"hold": "legal hold", "restrict": "restriction"}


@dataclass(frozen=True)
class Conflict:
    """An erasure request, some of whose rows are protected by other requests."""

    request: Request
    kept: list[str]  # a copy key for each of its rows that must stay
    by: list[Request]  # the holds and restrictions
    is_total: bool  # every one of its rows must stay

    def describe(self) -> Json:
        return {
            "request": self.request.id if self.request.number else None,
            "rows": len(self.kept),
            "by": [describe_protection(protection) for protection in self.by],
        }


def protections(context: Context) -> list[Request]:
    """List the open holds and restrictions, with every stored row that they reach by now."""
    requests = context.workspace.ledger.requests("open")
    return with_copies(context, [request for request in requests if request.action != "erase"])


def conflicts_of(context: Context, requests: Sequence[Request]) -> list[Conflict]:
    """Return a conflict for each request that covers a protected row."""
    if not (requests and (protecting := protections(context))):
        return []
    widened = with_kept_rows(requests)
    rows, conflicts = rows_under(context.workspace, widened), []
    protected = rows.filter(covered_by(protecting))
    for request in widened if protected.height else ():
        if (kept := protected.filter(covered_by([request]))).height:
            by = [other for other in protecting if kept.filter(covered_by([other])).height]
            is_total = kept.height == rows.filter(covered_by([request])).height
            conflicts.append(Conflict(request, kept["copy_key"].to_list(), by, is_total))
    return conflicts


def erasable_now(context: Context, requests: Sequence[Request]) -> list[Request]:
    """Return the requests, less the open ones whose rows are all protected."""
    conflicts = conflicts_of(context, [request for request in requests if request.state == "open"])
    blocked = {conflict.request.id for conflict in conflicts if conflict.is_total}
    return [request for request in requests if request.id not in blocked]


def describe_protection(request: Request) -> Json:
    return {"id": request.id, "kind": _NAMES[request.action], "reference": request.reference}


def why_blocked(conflicts: Sequence[Conflict]) -> str:
    """Return the message for an erasure whose rows are all protected."""
    by = {request.id: request for conflict in conflicts for request in conflict.by}.values()
    named = []
    for request in by:
        reference = f" ({request.reference})" if request.reference else ""
        named.append(f"the {_NAMES[request.action]} {request.id}{reference}")
    return (
        f"Nothing was erased: every row is kept by {' and '.join(named)}."
        " `headwater requests cancel ID` lifts a hold or a restriction."
    )
