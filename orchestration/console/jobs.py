"""Long work, in a process that outlives the page and the console. One job runs at a time.

A file of JSON lines holds the latest job: what was asked, its log and its outcome. The worker
inherits a lock on that file, so a job that was killed can be told from one that is running.
"""

import fcntl
import json
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Literal

from headwater.errors import HeadwaterError
from headwater.orchestration.guard import TOKEN_VARIABLE
from headwater.workspace.local import Workspace

Kind = Literal["erase", "retrain", "audit"]

_WORKER = "headwater.orchestration.console.worker"
_probing = threading.Lock()  # a probe holds the file's lock for a moment, as if it were a job


class BusyError(HeadwaterError):
    """Other work has the project, so the request should be repeated later."""


def job_file(workspace: Workspace) -> Path:
    return workspace.home / "console-job.jsonl"


def pack_file(workspace: Workspace) -> Path:
    return workspace.home / "audit-pack.zip"


def require_idle(workspace: Workspace) -> None:
    """Refuse work that would keep the page waiting for a run to end."""
    if workspace.is_busy():
        raise BusyError("A run is using the project. Try again when it has finished.")


def launch(workspace: Workspace, kind: Kind, user: str, **arguments: Any) -> None:
    """Start a job. `arguments` are stored, so they hold requests' ids and never a person's."""
    with _probing, job_file(workspace).open("a") as file:
        if not _take_lock(file):
            raise BusyError("Another job is running. Try again when it has finished.")
        file.truncate(0)
        started = datetime.now(UTC).isoformat(timespec="seconds")
        write_line(file, kind=kind, by=user, started=started, arguments=arguments)
        worker = subprocess.Popen(
            [sys.executable, "-m", _WORKER, workspace.folder, str(file.fileno())],
            cwd=workspace.home,
            env={**os.environ, TOKEN_VARIABLE: ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[file.fileno()],
            start_new_session=True,
        )
    threading.Thread(target=worker.wait, daemon=True).start()


def latest_job(workspace: Workspace) -> dict[str, Any] | None:
    """Describe the latest job. Its `state` is running, done, held, failed or interrupted."""
    if not (path := job_file(workspace)).exists():
        return None
    with _probing, path.open() as file:
        is_running = not _take_lock(file)
        lines = [json.loads(line) for line in file if line.endswith("\n")]
    job: dict[str, Any] = {"state": "running" if is_running else "interrupted"}
    job["log"] = [line["log"] for line in lines if "log" in line]
    for line in lines:
        job |= {} if "log" in line else line
    return job if lines else None


def write_line(file: IO[str], **facts: Any) -> None:
    print(json.dumps(facts), file=file, flush=True)


def _take_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
