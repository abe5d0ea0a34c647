"""Train a model's shards, one after another or in parallel on Ray. The weights are the same."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from headwater.assets.training.results import TrainedShard, curves, weights_of
from headwater.assets.training.shard_jobs import (
    ShardJob,
    ShardOutputs,
    ShardResult,
    TrainShard,
    run_job,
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
    """Train a shard on each split.

    With `first_differs`, the first shard that learns anything must be told that it is the first.
    """
    workspace, intermediates = context.workspace, attempt.intermediates
    common = workspace.folder, context.settings, *intermediates.handed_over(), keeps_phases
    jobs = [ShardJob(*common, replicas, train, s.rows, i, i == 0) for i, s in enumerate(splits)]
    from_ray = _on_ray(context, jobs) if context.settings.compute.ray else None
    shards: list[TrainedShard] = []
    for job in jobs:
        result, report = from_ray and next(from_ray), curves(context, attempt, shards)
        if first_differs and job.is_first != (not weights_of(shards)):
            job = replace(job, is_first=True)
            result = from_ray and next(_on_ray(context, [job]))
        if not result and replicas > 1:
            result = under_torchrun(job, workspace.key, workspace.home)
        if not result:
            phases = intermediates if keeps_phases else intermediates.unstored()
            shards.append(job.run(context, ShardOutputs(attempt.folder, report, phases)))
            continue
        for name, content in result.files.items():
            (attempt.folder / name).write_bytes(content)
        for metrics, step in result.curves:
            report(metrics, step)
        intermediates.used |= result.phases
        shards.append(result.shard)
        log.info(f"Shard {len(shards)} of {len(jobs)} is trained.")
    return shards


def _on_ray(context: Context, jobs: Sequence[ShardJob]) -> Iterator[ShardResult]:
    log.info(f"Training {len(jobs)} shard(s) on Ray")
    arguments = ((job, context.workspace.key) for job in jobs)
    return on_ray(context.settings.compute, "Training", _on_a_node, arguments, holds_model=True)


def _on_a_node(job: ShardJob, key: Key) -> ShardResult:
    """Run a job on a Ray node. Without `[storage]`, the node must see the project's folder."""
    run = under_torchrun if job.replicas > 1 else run_job
    if not job.settings.storage:
        return run(job, key, job.folder / ".headwater")
    node_folder(key).mkdir(mode=0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=node_folder(key)) as home:
        return run(job, key, Path(home))
