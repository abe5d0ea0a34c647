"""What is in production and what is waiting, and the progress of a job."""

from fastapi import APIRouter
from fastapi.responses import Response

from headwater.audit.champions import champion_statuses
from headwater.lineage.restrictions import today
from headwater.orchestration.console.visit import Reading, Releasing

router = APIRouter()


@router.get("/")
def overview(visit: Reading) -> Response:
    context = visit.context
    return visit.page(
        "overview",
        status=visit.project.status(),
        champions=champion_statuses(context),
        has_sources=bool(context.settings.sources),
        today=today().isoformat(),
    )


@router.post("/retrain")
def retrain(visit: Releasing) -> Response:
    return visit.launch("retrain")


@router.get("/job")
def job(visit: Reading) -> Response:
    return visit.page("job", champions=champion_statuses(visit.context))
