"""One web server of `headwater ui`: Dagster's or MLflow's ASGI app, behind the token.

Their own commands take no middleware, so the apps are built here. The arguments are the server's
name, the descriptor of a listening socket and the cookie's name. Secrets come in the environment.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from headwater.orchestration.guard import TOKEN_VARIABLE, TokenGuard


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


@contextmanager
def _mlflow() -> Iterator[ASGIApp]:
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

    yield app


def main(name: str, descriptor: str, cookie_name: str) -> None:
    token = os.environ.pop(TOKEN_VARIABLE)  # the runs that Dagster launches do not inherit it
    with {"Dagster": _dagster, "MLflow": _mlflow}[name]() as app:
        # At a lower level uvicorn logs each address, and the link's has the token in it.
        config = uvicorn.Config(TokenGuard(app, token, cookie_name), log_level="warning")
        uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    main(*sys.argv[1:])
