"""What a page or an API call is given: its user, the project, and a way to answer."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from headwater.audit.reports import render
from headwater.orchestration.console import jobs
from headwater.orchestration.console.access import OWNER, User
from headwater.orchestration.project import Project
from headwater.settings.console import Role
from headwater.steps.contract import Context, open_context
from headwater.workspace.continuity import require_up_to_date

TEMPLATES = Path(__file__).with_name("templates")


@dataclass
class Visit:
    user: User
    project: Project
    dagster_url: str | None  # set if `headwater ui` runs Dagster and MLflow beside the console

    @cached_property
    def context(self) -> Context:
        context = open_context(self.project.folder)
        require_up_to_date(context.workspace)
        return context

    def page(self, template: str, **values: Any) -> Response:
        context = self.context
        # Those two servers know no roles, so only the owner's token opens them.
        dagster = self.dagster_url if self.user is OWNER else None
        mlflow = context.tracker.address if dagster or context.tracker.server else None
        shared = {"project": context.settings.name, "user": self.user}
        shared |= {"dagster": dagster, "mlflow": mlflow, "job": jobs.latest_job(context.workspace)}
        return HTMLResponse(render(template, TEMPLATES, **shared, **values))

    def launch(self, kind: jobs.Kind, **arguments: Any) -> Response:
        jobs.launch(self.context.workspace, kind, self.user.name, **arguments)
        return see("/job")

    def access_file(self, targets: dict[str, Any]) -> Response:
        """Answer an access request with the file that `trace --export` writes."""
        # The ledger and receipts name the folder as the place of this copy.
        with tempfile.TemporaryDirectory(prefix="downloaded-from-the-console-") as folder:
            self.project.trace(**targets, export=(path := Path(folder, "your-data.jsonl")))
            return download(path.read_bytes(), path.name, "application/jsonl")


def see(path: str) -> Response:
    return RedirectResponse(path, 303)


def download(content: bytes | str, name: str, media_type: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type=media_type)


def stored_page(path: Path) -> Response:
    """Serve a report or a receipt, which has styles of its own and needs no script."""
    policy = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    return HTMLResponse(path.read_bytes(), headers={"Content-Security-Policy": policy})


def _with_role(role: Role) -> Callable[[Request], Visit]:
    def admit(request: Request) -> Visit:
        if not request.user.may(role):
            raise HTTPException(403, f"This takes the role {role}, which you do not have.")
        return Visit(request.user, Project(request.app.state.folder), request.app.state.dagster_url)

    return admit


Reading = Annotated[Visit, Depends(_with_role("read"))]
Privacy = Annotated[Visit, Depends(_with_role("privacy"))]
Releasing = Annotated[Visit, Depends(_with_role("release"))]
