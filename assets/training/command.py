"""Run the user's trainer, without a shell, in a folder that is deleted afterwards.

The folder links to the project's files, so relative paths mean what the user expects. Whatever the
trainer writes beside those links, such as a cache of the rows, goes with the folder.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from headwater.errors import InputError
from headwater.progress import duration, log
from headwater.steps.contract import Context

INPUT, OUTPUT = "input", "output"
_HEARTBEAT_SECONDS = 60


def require_program(project: Path, command: Sequence[str]) -> None:
    program = command[0]
    if not shutil.which(project / program if os.sep in program else program):
        raise InputError(
            f"policy.trainer starts with {program}, which is not a program here. Install it or give"
            ' its path, and write each argument apart: ["python", "train.py"].'
        )


def files_named(context: Context, command: Sequence[str]) -> dict[str, str]:
    """Hash each file that an argument names, as in `train.py` or `--config=dpo.yaml`."""
    folder, cache = context.workspace.folder, context.workspace.cache
    names = [argument.rpartition("=")[2] for argument in command]
    names = names[1:] if Path(command[0]).is_absolute() else names  # an installed program
    return {n: cache.digest_file(folder / n) for n in names if os.path.isfile(folder / n)}  # noqa: PTH113


def run_trainer(context: Context, command: Sequence[str], folder: Path, log_file: Path) -> None:
    """Run the command in `folder`. What it prints may quote rows, so that goes to `log_file`."""
    (folder / OUTPUT).mkdir()
    for entry in context.workspace.folder.iterdir():
        if entry.name not in (INPUT, OUTPUT, ".headwater"):
            (folder / entry.name).symlink_to(entry)
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("HEADWATER_")}
    environment = inherited | {
        "HEADWATER_SEED": str(context.settings.seed),
        "HF_DATASETS_CACHE": str(folder / INPUT / "cache"),
        "PWD": str(folder),
    }
    log.info(f"Running policy.trainer. Its output goes to {log_file}")
    with log_file.open("wb") as printed:
        streams = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": printed}
        status = _wait_for(psutil.Popen(command, cwd=folder, env=environment, **streams))
    if status:
        raise InputError(f"policy.trainer ended with status {status}. Its output is in {log_file}.")


def _wait_for(process: psutil.Popen) -> int:
    """Return a process's exit status. If the run is stopped, end it and its workers."""
    started = time.monotonic()
    try:
        while True:
            with suppress(psutil.TimeoutExpired):
                return int(process.wait(_HEARTBEAT_SECONDS))
            log.info(f"policy.trainer has run for {duration(time.monotonic() - started)}")
    except BaseException:
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        raise
