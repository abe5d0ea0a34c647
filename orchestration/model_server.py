"""`headwater serve`: MLflow's scoring server on a policy, with OpenAI's routes and a token."""

import json
import os
import secrets
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import ASGIApp

from headwater.errors import CheckError
from headwater.models.serving.chat_request import RequestError
from headwater.orchestration.guard import TOKEN_VARIABLE, TokenGuard
from headwater.progress import log

Json = dict[str, Any]

_MAX_BODY_BYTES = 2**24


def run_server(listener: socket.socket, model: Any, require_clean: Callable[[], None]) -> None:
    """Serve an MLflow model until interrupted. `require_clean` runs before every request."""
    chosen = os.environ.get(TOKEN_VARIABLE, "").strip()
    token, (host, port) = chosen or secrets.token_urlsafe(32), listener.getsockname()
    app = TokenGuard(_app(model, require_clean), token, f"headwater-{port}")
    shown = f"${TOKEN_VARIABLE}" if chosen else token
    print(f"Serving http://{host}:{port}/v1 with the API key {shown}", file=sys.stderr, flush=True)
    log.info("Ctrl-C stops it.")
    with suppress(KeyboardInterrupt):
        uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


def _app(model: Any, require_clean: Callable[[], None]) -> ASGIApp:
    from mlflow.pyfunc import scoring_server

    app = scoring_server.init(model)
    app.user_middleware.clear()  # its limit of a minute on a request is too short for a CPU
    policy = model.unwrap_python_model()

    @app.middleware("http")  # type: ignore[untyped-decorator]
    async def admit(request: Request, call_next: Any) -> Any:
        length = request.headers.get("content-length", "0" if request.method != "POST" else "")
        if not length.isdecimal() or int(length) > _MAX_BODY_BYTES:
            return _error(413, "A request needs a Content-Length, of at most 16 MiB.")
        try:
            await run_in_threadpool(require_clean)
        except CheckError as error:
            return _error(410, str(error))
        return await call_next(request)

    async def complete(request: Request) -> Response:
        try:
            body = await request.json()
        except (ValueError, RecursionError):
            return _error(400, "The request is not JSON.")
        try:
            completion = await run_in_threadpool(policy.complete, body)
        except RequestError as error:
            return _error(400, str(error))
        if body.get("stream"):
            return StreamingResponse(_events(completion), media_type="text/event-stream")
        return JSONResponse(completion)

    def list_models(_: Request) -> Response:
        entry = {"id": policy.config["name"], "object": "model", "created": 0, "owned_by": "you"}
        return JSONResponse({"object": "list", "data": [entry]})

    app.add_route("/v1/chat/completions", complete, ["POST"])
    app.add_route("/v1/models", list_models)
    return app  # type: ignore[no-any-return]


def _events(completion: Json) -> Iterator[str]:
    """Yield a finished completion as a stream of one chunk."""
    [choice] = completion["choices"]
    delta = choice.pop("message")
    for index, call in enumerate(delta.get("tool_calls", [])):
        call["index"] = index
    chunk = completion | {"object": "chat.completion.chunk", "choices": [choice | {"delta": delta}]}
    yield f"data: {json.dumps(chunk)}\n\n"
    yield "data: [DONE]\n\n"


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message, "type": "invalid_request_error"}}, status)
