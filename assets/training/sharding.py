"""Train a model's shards: here by turns, or side by side on Ray. The weights are the same."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from headwater.assets.training.results import TrainedShard, curves, weights_of
from headwater.assets.training.shard_jobs import (
    ShardJob,
    ShardOutputs,
    ShardResult,
    TrainShard,
    fill,
    under_torchrun,
)
from headwater.assets.training.splits import Split
from headwater.compute.cluster import node_folder, on_ray
from headwater.hashing import Key
from headwater.progress import log
from headwater.steps.contract import Attempt, Context


def train_shards(
    context: Context,
    attempt: Attempt,
    train: TrainShard,
    splits: Sequence[Split],
    keeps_phases: bool,
    replicas: int = 1,
    first_differs: bool = False,
) -> list[TrainedShard]:
    """`first_differs` says that it matters which shard is the first to learn anything."""
    workspace, compute, shards = context.workspace, context.settings.compute, list[TrainedShard]()
    place = workspace.folder, context.settings, *attempt.intermediates.handed_over(), keeps_phases
    orders = [
        ShardJob(*place, replicas, train, own.rows, at, not at) for at, own in enumerate(splits)
    ]
    sent = _on_ray(context, orders) if compute.ray else None
    for order in orders:
        filled, report = sent and next(sent), curves(context, attempt, shards)
        if first_differs and order.is_first != (not weights_of(shards)):
            order = replace(order, is_first=True)
            filled = sent and next(_on_ray(context, [order]))
        if not filled and replicas > 1:
            filled = under_torchrun(order, workspace.key, workspace.home)
        if not filled:
            parts = attempt.intermediates if keeps_phases else attempt.intermediates.unstored()
            shards.append(order.run(context, ShardOutputs(attempt.folder, report, parts)))
            continue
        for name, content in filled.files.items():
            (attempt.folder / name).write_bytes(content)
        for metrics, step in filled.curves:
            report(metrics, step)
        attempt.intermediates.used |= filled.phases
        shards.append(filled.shard)
        log.info(f"Shard {len(shards)} of {len(orders)} is trained.")
    return shards


def _on_ray(context: Context, orders: Sequence[ShardJob]) -> Iterator[ShardResult]:
    log.info(f"Training {len(orders)} shard(s) on Ray")
    jobs = ((order, context.workspace.key) for order in orders)
    return on_ray(context.settings.compute, "Training", _on_a_node, jobs, holds_model=True)


def _on_a_node(order: ShardJob, key: Key) -> ShardResult:
    with _home(order, key) as home:
        if order.replicas > 1:
            return under_torchrun(order, key, home)
        return fill(order, key, home)


@contextmanager
def _home(order: ShardJob, key: Key) -> Iterator[Path]:
    """Without `[storage]`, the node must see the project's own folder."""
    if not order.settings.storage:
        yield order.folder / ".headwater"
        return
    node_folder(key).mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=node_folder(key)) as home:
        yield Path(home)
