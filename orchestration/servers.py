"""Start Dagster, its daemon and MLflow on loopback, and stop them cleanly."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from headwater.errors import HeadwaterError, InputError
from headwater.orchestration.definitions import build_definitions
from headwater.orchestration.execution import open_instance
from headwater.progress import log
from headwater.settings.operations import Schedule
from headwater.steps.contract import Context
from headwater.workspace import Workspace

Process = subprocess.Popen[bytes]

HOST = "127.0.0.1"
_START_SECONDS = 180
_STOP_SECONDS = 20


def serve(context: Context, port: int, mlflow_port: int) -> None:
    workspace = context.workspace
    for number, flag in ((port, "--port"), (mlflow_port, "--mlflow-port")):
        if _is_listening(number) or port == mlflow_port:
            raise InputError(f"Port {number} is in use. Choose another with {flag}.")
    build_definitions(workspace.folder, context.settings)  # so that a fault shows here
    with workspace.locked():  # create both databases now, and not in a race between servers
        open_instance(workspace).dispose()
        context.tracker.client.search_experiments()
    location = {"module_name": "headwater.orchestration.definitions", "location_name": "headwater"}
    locations = workspace.dagster_home / "workspace.yaml"
    locations.write_text(json.dumps({"load_from": [{"python_module": location}]}))
    environment = os.environ | {
        "DAGSTER_HOME": str(workspace.dagster_home),
        "HEADWATER_DEBUG": "",  # it prints rows, and the servers' output goes to files
        "HEADWATER_PROJECT": str(workspace.folder),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # workers that nothing here uses
    }
    # The daemon launches the schedule's and the sensors' runs, and listens on no port.
    commands = {
        "Dagster": ["dagster_webserver", "--workspace", str(locations)],
        "MLflow": ["mlflow", "server", "--workers=1", "--backend-store-uri", workspace.mlflow_uri],
        "Daemon": ["dagster._daemon", "run", "--log-level=warning", "--workspace", str(locations)],
    }
    ports = {"Dagster": port, "MLflow": mlflow_port}
    logs = {name: workspace.home / f"{name.lower()}-server.log" for name in commands}
    log.info("Starting Dagster, its daemon and MLflow")
    with _only_one(workspace), _stopping_on_signals(), _processes() as processes:
        workspace.mlflow_address.write_text(f"http://{HOST}:{mlflow_port}")
        for name, module in commands.items():
            address = ["--host", HOST, "--port", str(ports[name])] if name in ports else []
            processes[name] = _start([*module, *address], environment, logs[name])
        deadline = time.monotonic() + _START_SECONDS
        while True:
            for name, process in processes.items():
                if process.poll() is not None or (name in ports and time.monotonic() > deadline):
                    raise HeadwaterError(f"{name} stopped, or never started. See {logs[name]}.")
                if name in ports and _is_listening(ports[name]):
                    log.info(f"{name}: http://{HOST}:{ports.pop(name)}")
                    if not ports:
                        log.info(f"{_duties(context.settings.schedule)}\nCtrl-C stops all three.")
            time.sleep(0.5)


def _duties(schedule: Schedule) -> str:
    causes = [f"at {schedule.cron} ({schedule.timezone})"] * bool(schedule.cron)
    causes += ["on new files"] * schedule.new_files
    requests = "completes erasure requests" if schedule.erase else "follows requests"
    retrains = f"retrains {' and '.join(causes)}, " if causes else ""
    return f"Daemon: {retrains}{requests} and purges expired rows"


@contextmanager
def _only_one(workspace: Workspace) -> Iterator[None]:
    """Two daemons would launch everything twice."""
    try:
        lock = FileLock(workspace.home / "ui.lock").acquire(timeout=0)
    except Timeout:
        raise InputError("`headwater ui` is already running for this project. Use that.") from None
    with lock:
        yield


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """The servers are in sessions of their own, so a hang-up or `kill` must be passed on.

    A shell's background job ignores interrupts, and without a handler here the servers would too.
    """
    names = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    previous = [signal.signal(name, signal.default_int_handler) for name in names]
    try:
        yield
    finally:
        for name, handler in zip(names, previous, strict=True):
            signal.signal(name, handler)


def _start(module: list[str], environment: dict[str, str], log_file: Path) -> Process:
    with log_file.open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-m", *module],
            cwd=log_file.parent / "dagster",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


@contextmanager
def _processes() -> Iterator[dict[str, Process]]:
    """On leaving, all are asked to stop at once, and then whatever is left of them is killed."""
    processes: dict[str, Process] = {}
    try:
        with suppress(KeyboardInterrupt):
            yield processes
    finally:
        for process in processes.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
        deadline = time.monotonic() + _STOP_SECONDS
        for process in processes.values():
            with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                process.wait(max(deadline - time.monotonic(), 0))
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
