"""Start the Dagster and MLflow interfaces on loopback, and stop them cleanly."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from headwater.errors import HeadwaterError, InputError
from headwater.orchestration.execution import open_instance
from headwater.progress import log
from headwater.steps.contract import Context

HOST = "127.0.0.1"
_START_SECONDS = 180
_STOP_SECONDS = 20


def serve(context: Context, port: int, mlflow_port: int) -> None:
    workspace = context.workspace
    for number, flag in ((port, "--port"), (mlflow_port, "--mlflow-port")):
        if _is_listening(number) or port == mlflow_port:
            raise InputError(f"Port {number} is in use. Choose another with {flag}.")
    with workspace.locked():  # create both databases now, and not in a race between servers
        open_instance(workspace).dispose()
        context.tracker.client.search_experiments()
    location = {"module_name": "headwater.orchestration.definitions", "location_name": "headwater"}
    locations = workspace.dagster_home / "workspace.yaml"
    locations.write_text(json.dumps({"load_from": [{"python_module": location}]}))
    environment = os.environ | {
        "DAGSTER_HOME": str(workspace.dagster_home),
        "HEADWATER_PROJECT": str(workspace.folder),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # workers that nothing here uses
    }
    commands = {
        "Dagster": (port, ["dagster_webserver", "--workspace", str(locations)]),
        "MLflow": (
            mlflow_port,
            ["mlflow", "server", "--workers", "1", "--backend-store-uri", workspace.mlflow_uri],
        ),
    }
    log.info("Starting Dagster and MLflow")
    with _stopping_on_signals(), ExitStack() as stack, suppress(KeyboardInterrupt):
        servers = {}
        for name, (number, module) in commands.items():
            command = [sys.executable, "-m", *module, "--host", HOST, "--port", str(number)]
            log_file = workspace.home / f"{name.lower()}-server.log"
            servers[name] = (
                stack.enter_context(_running(command, environment, log_file)),
                number,
                log_file,
            )
        waiting, deadline = set(servers), time.monotonic() + _START_SECONDS
        while True:
            for name, (process, number, log_file) in servers.items():
                if process.poll() is not None or (name in waiting and time.monotonic() > deadline):
                    raise HeadwaterError(
                        f"{name} stopped, or never started. Its log is {log_file}."
                    )
                if name in waiting and _is_listening(number):
                    waiting.remove(name)
                    log.info(
                        f"{name}: http://{HOST}:{number}"
                        + ("" if waiting else "\nCtrl-C stops both.")
                    )
            time.sleep(0.5)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """The servers are in sessions of their own, so a hang-up or `kill` must be passed on."""
    names = (signal.SIGTERM, signal.SIGHUP)
    previous = [signal.signal(name, signal.default_int_handler) for name in names]
    try:
        yield
    finally:
        for name, handler in zip(names, previous, strict=True):
            signal.signal(name, handler)


@contextmanager
def _running(
    command: list[str], environment: dict[str, str], log_file: Path
) -> Iterator[subprocess.Popen[bytes]]:
    with log_file.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=log_file.parent / "dagster",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)
            process.wait(_STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
