"""A shard's training as a job that another process can run. torchrun runs this module."""

from __future__ import annotations

import logging
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from headwater.assets.training.results import TrainedShard
from headwater.assets.training.splits import Split
from headwater.errors import HeadwaterError, InputError, result_or_error
from headwater.hashing import Key
from headwater.progress import log
from headwater.settings.schema import Settings
from headwater.steps.contract import Context
from headwater.storage.cache import Cache
from headwater.storage.intermediates import Intermediates
from headwater.storage.store import Store
from headwater.workspace.opening import workspace_for

if TYPE_CHECKING:
    import polars as pl

    from headwater.models.training import Report

_JOB, _RESULT, _ERROR = "job", "result", "error"  # pickles in scratch, written by Headwater alone


@dataclass(frozen=True)
class ShardOutputs:
    """Where a shard's training writes its files, metrics and intermediate results."""

    folder: Path
    report: Report
    intermediates: Intermediates


# The last two arguments are the shard's number, and whether no earlier shard learned anything.
TrainShard = Callable[[Context, ShardOutputs, Split, int, bool], TrainedShard]


@dataclass(frozen=True)
class ShardJob:
    folder: Path  # the project's
    settings: Settings
    unfinished: Path  # within the store
    code: str
    keeps_phases: bool
    replicas: int
    train: TrainShard
    rows: pl.DataFrame
    number: int
    is_first: bool

    def run(self, context: Context, outputs: ShardOutputs) -> TrainedShard:
        split = Split(context, self.rows, "train")
        return self.train(context, outputs, split, self.number, self.is_first)


@dataclass(frozen=True)
class ShardResult:
    shard: TrainedShard
    files: dict[str, bytes]
    curves: list[tuple[dict[str, float], int]]
    phases: dict[str, int]


def run_job(
    job: ShardJob, key: Key, home: Path, cache_class: type[Intermediates] = Intermediates
) -> ShardResult:
    """Train a shard in this process. The run that sent the job holds the lock and the ledger."""
    if not home.is_dir():
        raise InputError(
            f"Ray's node {socket.gethostname()} cannot see {home}. Mount the project there at the"
            " same path, or set [storage]."
        )
    workspace, curves = workspace_for(job.folder, job.settings, home), []
    workspace.key = key
    if job.settings.compute.ray:
        workspace.cache = Cache()  # SQLite's file cannot be shared between machines
    store = workspace.store
    phases = cache_class(store.root / job.unfinished, store if job.keeps_phases else None, job.code)
    with store.scratch() as folder:
        outputs = ShardOutputs(folder, lambda metrics, step: curves.append((metrics, step)), phases)
        shard = job.run(Context(workspace, job.settings), outputs)
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
        return ShardResult(shard, files, curves, phases.used)


def under_torchrun(job: ShardJob, key: Key, home: Path) -> ShardResult:
    """Train a shard on several replicas. They use files and loopback, so no port is exposed."""
    loopback = socket.if_indextoname(1)
    environment = os.environ | {
        "HEADWATER_KEY": key.secret.decode(),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    with Store(home / "store").scratch() as folder:
        (folder / _JOB).write_bytes(pickle.dumps((job, home)))
        command = [
            *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={job.replicas}"),
            *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-endpoint=meeting"),
            *("--local-addr=127.0.0.1", "--log-dir=logs", "--module", __name__),
        ]
        with subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("HEADWATER_DEBUG") else subprocess.DEVNULL,
            text=True,
        ) as torchrun:
            for line in torchrun.stdout or ():
                if line.startswith(log.name):
                    log.info(line.removeprefix(log.name).strip())
            torchrun.wait()
        if (folder / _ERROR).exists():
            raise pickle.loads((folder / _ERROR).read_bytes())
        if torchrun.returncode:
            raise HeadwaterError(
                "A replica was killed, perhaps for lack of memory. Run again to resume, and lower"
                " compute.replicas if it recurs."
            )
        result: ShardResult = pickle.loads((folder / _RESULT).read_bytes())
        return result


def _run_replica() -> None:
    from headwater.models.loading import choose_device
    from headwater.models.replicas import ReplicaIntermediates, joined, rank

    job, home = pickle.loads(Path(_JOB).read_bytes())
    with joined(choose_device(job.settings.device), Path("group").absolute()) as device:
        if not rank():
            log.addHandler(handler := logging.StreamHandler(sys.stdout))
            handler.setFormatter(logging.Formatter(f"{log.name} %(message)s"))
        job = replace(job, settings=job.settings.model_copy(update={"device": device}))
        result = run_job(job, Key(os.environ["HEADWATER_KEY"].encode()), home, ReplicaIntermediates)
        if not rank():
            Path(_RESULT).write_bytes(pickle.dumps(result))


def _exit_with_parent() -> None:
    """Exit when the run closes stdin. An orphaned replica would write to the store unlocked."""
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if error := result_or_error("Training", _run_replica):
        # The first to fail has the cause. The others only lose their connection to it.
        with tempfile.NamedTemporaryFile(dir=".") as draft, suppress(FileExistsError):
            Path(draft.name).write_bytes(pickle.dumps(error))
            os.link(draft.name, _ERROR)
        sys.exit(1)


if __name__ == "__main__":
    from headwater.assets.training.shard_jobs import main  # pickle needs the real module name

    main()
