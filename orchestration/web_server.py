"""One web server of `headwater ui`: Dagster's, MLflow's or the console's app, behind the token.

The first two's own commands take no middleware, so their apps are built here. The arguments are the
server's name, a listening socket's descriptor and Dagster's port. Secrets come in the environment.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import cast

import uvicorn
from starlette.responses import HTMLResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from headwater.orchestration.guard import TOKEN_VARIABLE, TokenGuard
from headwater.orchestration.listening import HOST

# MLflow keeps that choice in the browser, where the user's own then stands.
_PREFER_MODELS = (
    """<script>localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"'</script>"""
)


@contextmanager
def _dagster() -> Iterator[ASGIApp]:
    from dagster import DagsterInstance, __version__
    from dagster._core.workspace.context import WorkspaceProcessContext
    from dagster._core.workspace.load_target import WorkspaceFileTarget
    from dagster_webserver import cli
    from dagster_webserver.app import create_app_from_workspace_process_context

    with DagsterInstance.get() as instance:
        instance.optimize_for_webserver(
            cli.DEFAULT_DB_STATEMENT_TIMEOUT,
            cli.DEFAULT_POOL_RECYCLE,
            cli.DEFAULT_POOL_MAX_OVERFLOW,
        )
        locations = WorkspaceFileTarget(paths=["workspace.yaml"])
        with WorkspaceProcessContext(instance, locations, version=__version__) as workspace:
            yield create_app_from_workspace_process_context(workspace)


def _mlflow() -> ASGIApp:
    from mlflow.server import constants

    # What `mlflow server` tells its workers by default.
    store = os.environ["MLFLOW_BACKEND_STORE_URI"]
    os.environ |= {
        constants.BACKEND_STORE_URI_ENV_VAR: store,
        constants.REGISTRY_STORE_URI_ENV_VAR: store,
        constants.SERVE_ARTIFACTS_ENV_VAR: "true",
        constants.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
        constants.ARTIFACTS_DESTINATION_ENV_VAR: "./mlartifacts",
    }
    from mlflow.server.fastapi_app import app

    return cast(ASGIApp, app)


def _opening_on_models(app: ASGIApp) -> ASGIApp:
    """Have MLflow open on runs and models, and not on traces, of which Headwater logs none."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] == "/":
            page = (files("mlflow.server") / "js" / "build" / "index.html").read_text()
            await HTMLResponse(page.replace("<head>", f"<head>{_PREFER_MODELS}"))(
                scope, receive, send
            )
        else:
            await app(scope, receive, send)

    return serve


def main(name: str, descriptor: str, dagster_port: str) -> None:
    token = os.environ.pop(TOKEN_VARIABLE)  # the runs that Dagster launches do not inherit it
    cookie = f"headwater-{dagster_port}"
    with ExitStack() as stack:
        if name == "Console":
            from headwater.orchestration.console.app import console_app

            folder = Path(os.environ["HEADWATER_PROJECT"])
            app = console_app(folder, token, cookie, f"http://{HOST}:{dagster_port}")
        elif name == "Dagster":
            app = TokenGuard(
                stack.enter_context(_dagster()), token, cookie, "/(runs|asset-groups)?"
            )
        else:
            app = TokenGuard(_opening_on_models(_mlflow()), token, cookie)
        # At a lower level uvicorn logs each address, and the link's has the token in it.
        config = uvicorn.Config(app, log_level="warning")
        uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
