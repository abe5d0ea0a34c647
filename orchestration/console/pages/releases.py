"""Each candidate beside its champion, and the forms that overrule the gate."""

from typing import Annotated, Any

from fastapi import APIRouter, Form
from fastapi.responses import Response

from headwater.audit.cards import model_facts
from headwater.audit.champions import champion_statuses
from headwater.errors import InputError
from headwater.ledger.entries import Build, Registered
from headwater.lineage.releases import fallback_champion, may_not_serve, releases_of
from headwater.orchestration.console.fields import Decision
from headwater.orchestration.console.jobs import require_idle
from headwater.orchestration.console.visit import Reading, Releasing, see, stored_page
from headwater.steps.contract import Context
from headwater.storage.store import REPORT, UNQUOTED

router = APIRouter()

_HISTORY_SHOWN = 10


class Rollback(Decision):
    to: str  # the version that the page offered


@router.get("/releases")
def releases(visit: Reading) -> Response:
    context = visit.context
    models = [
        _describe(context, asset) | {"status": status}
        for asset, status in champion_statuses(context).items()
    ]
    return visit.page("releases", models=models)


def _describe(context: Context, asset: str) -> dict[str, Any]:
    workspace, settings = context.workspace, context.settings
    history = releases_of(workspace, settings, asset)
    candidate, champion = history[0].candidate, history[0].champion

    def facts(model: Registered) -> dict[str, Any]:
        build = workspace.ledger.build(model.build)
        return model_facts(context, build) | {"number": model.registry_version}

    columns = {"Champion": facts(champion)} if champion else {}
    if not champion or champion.version != candidate.version:
        columns["Candidate"] = facts(candidate)
        if champion and (metrics := _tested_together(context, asset, candidate, champion)):
            columns["Champion"]["evaluation"] = metrics
    can_serve = "Candidate" in columns and not may_not_serve(workspace, settings, candidate)
    judged = (r for r in history if r.candidate == candidate and r.outcome != "unchanged")
    return {
        "asset": asset,
        "candidate": candidate,
        "columns": columns,
        "gate": next((release for release in judged if release.conditions), None),
        "may_promote": can_serve and columns["Candidate"]["stored"],
        "fallback": fallback_champion(workspace, settings, asset),
        "history": [release for release in history if release.outcome != "unchanged"][
            :_HISTORY_SHOWN
        ],
    }


def _tested_together(
    context: Context, asset: str, candidate: Registered, champion: Registered
) -> dict[str, float]:
    """Return the champion's metrics on the rows that the candidate was last tested on, if any."""
    for build in context.workspace.ledger.history(Build, "evaluation"):
        if build.fingerprint.inputs.get(asset) == candidate.version:
            if build.fingerprint.parameters["champions"].get(asset) != champion.version:
                break
            prefix, metrics = f"{asset}.champion.", build.metrics
            scores = {n.removeprefix(prefix): v for n, v in metrics.items() if n.startswith(prefix)}
            return scores | {"pairs": metrics.get(f"{asset}.pairs", 0)}
    return {}


@router.get("/releases/report")
def report(visit: Reading) -> Response:
    """Serve the latest evaluation. Only those who release see the answers that it quotes."""
    folder = visit.context.folder(visit.context.current("evaluation"))
    is_withheld = not visit.user.may("release") and (folder / UNQUOTED).exists()
    return stored_page(folder / (UNQUOTED if is_withheld else REPORT))


@router.post("/releases/promote")
def promote(visit: Releasing, decision: Annotated[Decision, Form()]) -> Response:
    require_idle(visit.context.workspace)
    visit.project.promote(decision.model, reason=decision.reason)
    return see("/releases")


@router.post("/releases/rollback")
def rollback(visit: Releasing, decision: Annotated[Rollback, Form()]) -> Response:
    workspace, settings = visit.context.workspace, visit.context.settings
    require_idle(workspace)
    with workspace.locked():
        fallback = fallback_champion(workspace, settings, decision.model)
        if not fallback or fallback.registry_version != decision.to:
            raise InputError("The champion has changed since that page. Look at it again.")
        visit.project.rollback(decision.model, reason=decision.reason)
    return see("/releases")
