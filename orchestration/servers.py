"""Start Dagster, its daemon, MLflow and the console behind a token, and stop them cleanly."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from filelock import FileLock, Timeout

from headwater.errors import HeadwaterError, InputError
from headwater.orchestration.console.serving import note_console
from headwater.orchestration.definitions import build_definitions
from headwater.orchestration.execution import open_instance, report_status
from headwater.orchestration.guard import TOKEN_VARIABLE
from headwater.orchestration.listening import (
    HOST,
    address_of,
    listen,
    print_link,
    stopping_on_signals,
    token_for_this_start,
)
from headwater.orchestration.retries import cancel_abandoned_runs
from headwater.progress import log
from headwater.settings.operations import Schedule
from headwater.steps.contract import Context
from headwater.workspace.local import PORTS, Workspace

Process = subprocess.Popen[bytes]

_WEB_SERVER = "headwater.orchestration.web_server"
# The daemon launches the schedule's and the sensors' runs, and listens on no port.
_DAEMON = ["dagster._daemon", "run", "--log-level=warning", "--workspace", "workspace.yaml"]
_START_SECONDS = 180
_STOP_SECONDS = 20


def serve(context: Context, port: int, mlflow_port: int, console_port: int | None) -> None:
    """Run the servers and the daemon until interrupted, and print the links once they answer."""
    workspace, token = context.workspace, token_for_this_start()
    with ExitStack() as stack:
        # The ports are held from here on, so a link cannot lead to somebody else's server.
        listeners = {"Dagster": stack.enter_context(listen(port, "--port"))}
        if not context.tracker.server:
            listeners["MLflow"] = stack.enter_context(listen(mlflow_port, "--mlflow-port"))
        listeners["Console"] = stack.enter_context(_console_listener(console_port))
        addresses = {name: address_of(listener) for name, listener in listeners.items()}
        stack.enter_context(_single_instance(workspace))
        private_folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(stopping_on_signals())
        processes = stack.enter_context(_processes())
        _prepare(context, addresses)
        environment = os.environ | {
            "DAGSTER_HOME": str(workspace.dagster_home),
            "HEADWATER_DEBUG": "",  # it prints rows, and the servers' output goes to files
            "HEADWATER_PROJECT": str(workspace.folder),
            "MLFLOW_BACKEND_STORE_URI": workspace.mlflow_uri,
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # workers that nothing here uses
            "TMPDIR": private_folder,  # Dagster's code servers put their Unix sockets there
            TOKEN_VARIABLE: token,
        }
        logs = {n: workspace.home / f"{n.lower()}-server.log" for n in (*listeners, "Daemon")}
        log.info("Starting the servers")
        for name, listener in listeners.items():
            server = [_WEB_SERVER, name, str(listener.fileno()), str(port)]
            # A job outlives the console, so it cannot use a folder that goes with the console.
            extra = {"TMPDIR": tempfile.gettempdir()} if name == "Console" else {}
            processes[name] = _start(server, environment | extra, logs[name], [listener.fileno()])
        del environment[TOKEN_VARIABLE]
        processes["Daemon"] = _start(_DAEMON, environment, logs["Daemon"])
        deadline, starting = time.monotonic() + _START_SECONDS, set(listeners)
        while True:
            for name, process in processes.items():
                if process.poll() is not None or (name in starting and time.monotonic() > deadline):
                    raise HeadwaterError(f"{name} stopped, or never started. See {logs[name]}.")
                if name in starting and _is_answering(listeners[name].getsockname()[1]):
                    starting.remove(name)
                    if not starting:
                        _print_links(context, addresses, token)
            time.sleep(0.5)


def _console_listener(port: int | None) -> socket.socket:
    try:
        return listen(port or PORTS["console"], "--console-port")
    except InputError:
        if port:
            raise
        return listen(0, "--console-port")  # a free one, as beside another project's


def _prepare(context: Context, addresses: Mapping[str, str]) -> None:
    """Check the definitions and create both databases, so that the servers do not race to."""
    workspace = context.workspace
    build_definitions(workspace.folder)
    with workspace.locked(), open_instance(workspace) as instance:
        cancel_abandoned_runs(instance)
        context.tracker.client.search_experiments()
    location = {"module_name": "headwater.orchestration.definitions", "location_name": "headwater"}
    locations = workspace.dagster_home / "workspace.yaml"
    locations.write_text(json.dumps({"load_from": [{"python_module": location}]}))
    note_console(context, addresses["Console"])
    if "MLflow" in addresses:
        workspace.note_address("mlflow", addresses["MLflow"])
    report_status(workspace)


def _print_links(context: Context, addresses: Mapping[str, str], token: str) -> None:
    print_link("Open", addresses["Dagster"], token)
    print_link("Or the console:", addresses["Console"], token)
    if "MLflow" in addresses:
        log.info(f"Either link signs you in to the other, and to MLflow at {addresses['MLflow']}")
    log.info(_describe_daemon(context.settings.schedule))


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


def _is_answering(port: int) -> bool:
    with closing(HTTPConnection(HOST, port, timeout=2)) as probe, suppress(OSError):
        probe.request("HEAD", "/")
        return bool(probe.getresponse())
    return False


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
