"""Assemble the console: its routes, its answers to errors, and the headers on every response."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.middleware.base import RequestResponseEndpoint
from starlette.types import ASGIApp

from headwater.audit.reports import render
from headwater.errors import CheckError, InputError, without_text
from headwater.ledger.actor import acting_as
from headwater.orchestration.console import api
from headwater.orchestration.console.access import ConsoleGuard
from headwater.orchestration.console.jobs import BusyError
from headwater.orchestration.console.pages import (
    audit,
    erasure,
    overview,
    releases,
    requests,
    review,
)
from headwater.orchestration.console.visit import TEMPLATES

_MAX_BODY = 2**20  # bytes. Up to this, an upload stays in memory
_STATUSES = {InputError: 400, BusyError: 409, CheckError: 409}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'; img-src data:;"
    " base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def console_app(
    folder: Path, token: str, cookie_name: str, dagster_url: str | None = None
) -> ASGIApp:
    app = FastAPI(openapi_url=None)  # its pages of documentation load scripts from elsewhere
    app.state.folder, app.state.dagster_url = folder, dagster_url
    for module in (overview, requests, erasure, releases, review, audit, api):
        app.include_router(module.router)
    app.add_api_route("/console.js", lambda: FileResponse(TEMPLATES / "console.js"))
    app.middleware("http")(_serve_safely)
    for error in (HTTPException, RequestValidationError):
        app.add_exception_handler(error, _explain)
    return ConsoleGuard(app, token, cookie_name, folder)


async def _serve_safely(request: Request, respond: RequestResponseEndpoint) -> Response:
    """Answer as the request's user. No error gets out, since the server would log its text."""
    try:
        is_chunked = "transfer-encoding" in request.headers
        if is_chunked or int(request.headers.get("content-length", 0)) > _MAX_BODY:
            raise HTTPException(413, "Send up to 1 MB, with its length. Split a larger file.")
        with acting_as(request.user.name):
            response = await respond(request)
    except Exception as error:
        response = _explain(request, error)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        faults = (f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors()[:5])
        status, message = 400, " ".join(faults)
    else:
        failure = without_text(error, "The request")
        statuses = (status for kind, status in _STATUSES.items() if isinstance(failure, kind))
        status, message = next(statuses, 500), str(failure)
    if request.url.path.startswith("/api/") or request.headers.get("accept") == "application/json":
        return JSONResponse({"error": message}, status)
    shared = {"project": "Headwater", "user": request.user, "job": None}
    return HTMLResponse(render("error", TEMPLATES, message=message, **shared), status)
