"""Start Dagster, its daemon and MLflow on loopback behind a token, and stop them cleanly."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from headwater.errors import HeadwaterError, InputError
from headwater.orchestration.definitions import build_definitions
from headwater.orchestration.execution import open_instance
from headwater.orchestration.guard import TOKEN_VARIABLE
from headwater.orchestration.retries import cancel_abandoned_runs
from headwater.progress import log
from headwater.settings.operations import Schedule
from headwater.steps.contract import Context
from headwater.workspace.local import Workspace

Process = subprocess.Popen[bytes]

HOST = "127.0.0.1"
_WEB_SERVER = "headwater.orchestration.web_server"
# The daemon launches the schedule's and the sensors' runs, and listens on no port.
_DAEMON = ["dagster._daemon", "run", "--log-level=warning", "--workspace", "workspace.yaml"]
_START_SECONDS = 180
_STOP_SECONDS = 20


def serve(context: Context, port: int, mlflow_port: int) -> None:
    """Run the servers and the daemon until interrupted, and print the link once they answer."""
    workspace, ports = context.workspace, {"Dagster": port, "MLflow": mlflow_port}
    if context.tracker.server:
        del ports["MLflow"]
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or secrets.token_urlsafe(32)
    with (
        # The ports are held from here on, so the link cannot lead to somebody else's server.
        listen(port, "--port") as dagster_socket,
        listen(mlflow_port, "--mlflow-port")
        if "MLflow" in ports
        else nullcontext() as mlflow_socket,
        _single_instance(workspace),
        tempfile.TemporaryDirectory() as private_folder,
        _stopping_on_signals(),
        _processes() as processes,
    ):
        _prepare(context, mlflow_port)
        environment = os.environ | {
            "DAGSTER_HOME": str(workspace.dagster_home),
            "HEADWATER_DEBUG": "",  # it prints rows, and the servers' output goes to files
            "HEADWATER_PROJECT": str(workspace.folder),
            "MLFLOW_BACKEND_STORE_URI": workspace.mlflow_uri,
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # workers that nothing here uses
            "TMPDIR": private_folder,  # Dagster's code servers put their Unix sockets there
            TOKEN_VARIABLE: token,
        }
        logs = {name: workspace.home / f"{name.lower()}-server.log" for name in (*ports, "Daemon")}
        log.info(f"Starting {' and '.join(ports)}")
        for name, listener in zip(
            ports, filter(None, (dagster_socket, mlflow_socket)), strict=True
        ):
            server = [_WEB_SERVER, name, str(listener.fileno()), f"headwater-{port}"]
            processes[name] = _start(server, environment, logs[name], [listener.fileno()])
        del environment[TOKEN_VARIABLE]
        processes["Daemon"] = _start(_DAEMON, environment, logs["Daemon"])
        deadline = time.monotonic() + _START_SECONDS
        while True:
            for name, process in processes.items():
                if process.poll() is not None or (name in ports and time.monotonic() > deadline):
                    raise HeadwaterError(f"{name} stopped, or never started. See {logs[name]}.")
                if name in ports and _is_answering(ports[name]):
                    del ports[name]
                    if not ports:
                        _print_link(context, port, mlflow_port, token)
                        log.info(_describe_daemon(context.settings.schedule))
            time.sleep(0.5)


def _prepare(context: Context, mlflow_port: int) -> None:
    """Check the definitions and create both databases, so that the servers do not race to."""
    workspace = context.workspace
    build_definitions(workspace.folder)
    with workspace.locked(), open_instance(workspace) as instance:
        cancel_abandoned_runs(instance)
        context.tracker.client.search_experiments()
    location = {"module_name": "headwater.orchestration.definitions", "location_name": "headwater"}
    locations = workspace.dagster_home / "workspace.yaml"
    locations.write_text(json.dumps({"load_from": [{"python_module": location}]}))
    workspace.mlflow_address.write_text(f"http://{HOST}:{mlflow_port}")


def _print_link(context: Context, port: int, mlflow_port: int, token: str) -> None:
    """Print the link, past the logger. A token that the user chose is shown only on a terminal."""
    is_hidden = token == os.environ.get(TOKEN_VARIABLE, "").strip() and not sys.stderr.isatty()
    shown = f"${TOKEN_VARIABLE}" if is_hidden else quote(token, safe="")
    print(f"Open http://{HOST}:{port}/?token={shown}", file=sys.stderr, flush=True)
    if not context.tracker.server:
        log.info(f"That opens Dagster, and signs you in to MLflow at http://{HOST}:{mlflow_port}")


def _describe_daemon(schedule: Schedule) -> str:
    causes = [f"at {schedule.cron} ({schedule.timezone})"] if schedule.cron else []
    causes += ["on new files"] if schedule.new_files else []
    causes += ["without rows that may no longer be used"]
    erases = "what is requested or has expired" if schedule.erase else "nothing"
    return f"Daemon: retrains {', and '.join(causes)}. It erases {erases}.\nCtrl-C stops them all."


@contextmanager
def _single_instance(workspace: Workspace) -> Iterator[None]:
    """Hold a lock against a second `headwater ui`, whose daemon would launch everything twice."""
    _ = workspace.key  # a project that has never run starts here
    try:
        lock = FileLock(workspace.home / "ui.lock").acquire(timeout=0)
    except Timeout:
        raise InputError("`headwater ui` is already running for this project. Use that.") from None
    with lock:
        yield


def listen(port: int, flag: str) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError:
        raise InputError(f"Port {port} is in use, or reserved. Change it with {flag}.") from None


def _is_answering(port: int) -> bool:
    with closing(HTTPConnection(HOST, port, timeout=2)) as probe, suppress(OSError):
        probe.request("HEAD", "/")
        return bool(probe.getresponse())
    return False


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """Turn SIGINT, SIGTERM and SIGHUP into KeyboardInterrupt, so that the servers get stopped.

    They are in their own sessions, so no signal reaches them directly. A shell's background job
    ignores interrupts, and without a handler here the servers would too.
    """
    names = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    previous = [signal.signal(name, signal.default_int_handler) for name in names]
    try:
        yield
    finally:
        for name, handler in zip(names, previous, strict=True):
            signal.signal(name, handler)


def _start(
    module: list[str], environment: dict[str, str], log_file: Path, sockets: Sequence[int] = ()
) -> Process:
    with log_file.open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-m", *module],
            cwd=log_file.parent / "dagster",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=sockets,
            start_new_session=True,
        )


@contextmanager
def _processes() -> Iterator[dict[str, Process]]:
    """Yield a dict for child processes. On exit, terminate them all and kill any that linger."""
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
