"""A shard's training as an order that another process can fill. torchrun runs this module."""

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
from headwater.errors import HeadwaterError, InputError, quoting_nothing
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

_ORDER, _FILLED, _FAILED = "order", "filled", "failed"  # files that are pickled, by us alone


@dataclass(frozen=True)
class ShardOutputs:
    """What a shard's training may write to."""

    folder: Path
    report: Report
    intermediates: Intermediates


# Given a shard's rows, its number, and whether no shard before it has learned anything.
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

    def run(self, context: Context, desk: ShardOutputs) -> TrainedShard:
        split = Split(context, self.rows, "train")
        return self.train(context, desk, split, self.number, self.is_first)


@dataclass(frozen=True)
class ShardResult:
    shard: TrainedShard
    files: dict[str, bytes]
    curves: list[tuple[dict[str, float], int]]
    phases: dict[str, int]


def fill(
    order: ShardJob, key: Key, home: Path, kind: type[Intermediates] = Intermediates
) -> ShardResult:
    """The run that gave the order holds the project's lock, and writes the ledger."""
    if not home.is_dir():
        raise InputError(
            f"Ray's node {socket.gethostname()} cannot see {home}. Mount the project there at the"
            " same path, or set [storage]."
        )
    workspace, curves = workspace_for(order.folder, order.settings, home), []
    workspace.key, store = key, workspace.store
    if order.settings.compute.ray:
        workspace.cache = Cache()  # SQLite's file cannot be shared between machines
    parts = kind(store.root / order.unfinished, store if order.keeps_phases else None, order.code)
    with store.scratch() as folder:
        desk = ShardOutputs(folder, lambda metrics, step: curves.append((metrics, step)), parts)
        shard = order.run(Context(workspace, order.settings), desk)
        return ShardResult(
            shard, {f.name: f.read_bytes() for f in folder.iterdir()}, curves, parts.used
        )


def under_torchrun(order: ShardJob, key: Key, home: Path) -> ShardResult:
    """The replicas meet through files and talk over loopback, so no port faces the network."""
    loopback = socket.if_indextoname(1)
    environment = os.environ | {
        "HEADWATER_KEY": key.secret.decode(),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    with Store(home / "store").scratch() as folder:
        (folder / _ORDER).write_bytes(pickle.dumps((order, home)))
        command = [
            *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={order.replicas}"),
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
        if (folder / _FAILED).exists():
            raise pickle.loads((folder / _FAILED).read_bytes())
        if torchrun.returncode:
            raise HeadwaterError(
                "A replica was killed, perhaps for lack of memory. Run again to resume, and lower"
                " compute.replicas if it recurs."
            )
        filled: ShardResult = pickle.loads((folder / _FILLED).read_bytes())
        return filled


def _replica() -> None:
    from headwater.models.loading import choose_device
    from headwater.models.replicas import ReplicaIntermediates, joined, rank

    order, home = pickle.loads(Path(_ORDER).read_bytes())
    with joined(choose_device(order.settings.device), Path("group").absolute()) as device:
        if not rank():
            log.addHandler(handler := logging.StreamHandler(sys.stdout))
            handler.setFormatter(logging.Formatter(f"{log.name} %(message)s"))
        own = replace(order, settings=order.settings.model_copy(update={"device": device}))
        filled = fill(own, Key(os.environ["HEADWATER_KEY"].encode()), home, ReplicaIntermediates)
        if not rank():
            Path(_FILLED).write_bytes(pickle.dumps(filled))


def _end_with_the_run() -> None:
    """A replica that outlived a killed run would write to the store without its lock."""
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_end_with_the_run, daemon=True).start()
    if error := quoting_nothing("Training", _replica):
        # The first to fail has the cause. The others only lose their connection to it.
        with tempfile.NamedTemporaryFile(dir=".") as own, suppress(FileExistsError):
            Path(own.name).write_bytes(pickle.dumps(error))
            os.link(own.name, _FAILED)
        sys.exit(1)


if __name__ == "__main__":
    from headwater.assets.training.shard_jobs import main  # under its own name, for pickle

    main()
