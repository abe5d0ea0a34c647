"""Review doubtful labels, and what minimizing did to the rows."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query
from fastapi.responses import Response

from headwater.orchestration.console.jobs import require_idle
from headwater.orchestration.console.visit import Privacy, Reading, Releasing, Visit, see
from headwater.orchestration.replacements import ROWS_SHOWN, describe_replacements, marked
from headwater.orchestration.reviewing import review_queue
from headwater.orchestration.scaffold import edit_settings

router = APIRouter(prefix="/review")

Queue = Literal["pairs", "thumbs", "chats"]
Text = Annotated[str, Form()]

_KINDS = {"pairs": "pair", "thumbs": "rating", "chats": "chat"}


@router.get("")
def first_queue(visit: Reading) -> Response:
    is_privacy_only = visit.user.may("privacy") and not visit.user.may("release")
    return see("/review/minimizing" if is_privacy_only else "/review/pairs")


@router.get("/minimizing")
def minimizing(visit: Privacy, page: Annotated[int, Query(ge=1)] = 1) -> Response:
    build, start = visit.context.workspace.ledger.current("minimized"), (page - 1) * ROWS_SHOWN
    found = build and describe_replacements(visit.context, build, start)
    allowed = visit.context.settings.minimize.allow
    return visit.page(
        "minimizing", found=found, marked=marked, allowed=allowed, page=page, start=start
    )


@router.post("/minimizing")
def drop_row(visit: Privacy, row: Text) -> Response:
    return _record(visit, row, "neither", "minimizing")


@router.post("/minimizing/allow")
def allow(visit: Privacy, term: Text) -> Response:
    terms = list(dict.fromkeys([*visit.context.settings.minimize.allow, term]))
    edit_settings(visit.project.folder, ["minimize"], {"allow": terms})
    return see("/review/minimizing#terms")


@router.get("/{queue}")
def labels(visit: Releasing, queue: Queue) -> Response:
    context, items = visit.context, []
    if context.workspace.ledger.current("relabelled"):
        require_idle(context.workspace)
        items = review_queue(context, ROWS_SHOWN, kind=_KINDS[queue])
    return visit.page("labels", queue=queue, items=items)


@router.post("/{queue}")
def answer(visit: Releasing, queue: Queue, row: Text, answer: Text) -> Response:
    return _record(visit, row, answer, queue)


def _record(visit: Visit, row: str, answer: str, queue: str) -> Response:
    visit.project.answer({row: answer}, by=visit.user.name)
    return see(f"/review/{queue}")
