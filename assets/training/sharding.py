"""Train a model's shards, one after another or in parallel on Ray. The weights are the same."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from headwater.assets.training.results import TrainedShard, curves, weights_of
from headwater.assets.training.shard_cache import ShardCache
from headwater.assets.training.shard_jobs import (
    ShardJob,
    ShardOutputs,
    ShardResult,
    TrainShard,
    run_job,
    under_torchrun,
)
from headwater.assets.training.shards import Shard
from headwater.compute.cluster import node_folder, on_ray
from headwater.hashing import Key
from headwater.progress import log
from headwater.steps.contract import Attempt, Context


def train_shards(
    context: Context,
    attempt: Attempt,
    train: TrainShard,
    shards: Sequence[Shard],
    cache: ShardCache | None,
    keeps_phases: bool,
    replicas: int = 1,
    first_differs: bool = False,
) -> list[TrainedShard]:
    """Train each shard that `cache` lacks, and leave one's files in the attempt's folder.

    With `first_differs`, the first shard that learns anything must be told that it is the first.
    """
    workspace, intermediates = context.workspace, attempt.intermediates
    common = workspace.folder, context.settings, *intermediates.handed_over(), keeps_phases

    def job_for(shard: Shard, is_first: bool) -> ShardJob:
        return ShardJob(*common, replicas, train, shard.split().rows, shard.number, is_first)

    def run(shard: Shard, is_first: bool, result: ShardResult | None, folder: Path) -> TrainedShard:
        report = curves(context, attempt, trained)
        if not result and context.settings.compute.ray:
            result = next(_on_ray(context, [job_for(shard, is_first)]))
        if not result and replicas > 1:
            result = under_torchrun(job_for(shard, is_first), workspace.key, workspace.home)
        if not result:
            phases = intermediates if keeps_phases else intermediates.unstored()
            return job_for(shard, is_first).run(context, ShardOutputs(folder, report, phases))
        for name, content in result.files.items():
            (folder / name).write_bytes(content)
        for metrics, step in result.curves:
            report(metrics, step)
        intermediates.used |= result.phases
        return result.shard

    trained: list[TrainedShard] = []
    if not cache:
        return [run(shards[0], first_differs, None, attempt.folder)]
    stored = [cache.find(shard, is_first=False) for shard in shards]
    due = [shard for shard, found in zip(shards, stored, strict=True) if not found]
    # The shards that may be first are trained in turn, so only the later ones can be sent ahead.
    ahead: Iterator[ShardResult] | None = None
    for index, (shard, found) in enumerate(zip(shards, stored, strict=True)):
        if is_first := first_differs and not weights_of(trained):
            found = cache.find(shard, is_first)
        if not found:
            if context.settings.compute.ray and not (is_first or ahead):
                later = zip(shards[index:], stored[index:], strict=True)
                ahead = _on_ray(context, (job_for(s, False) for s, known in later if not known))
            with workspace.store.scratch() as folder:
                result = run(shard, is_first, next(ahead) if ahead else None, folder)
                found = cache.keep(shard, is_first, result, folder)
            if found.tokens and len(due) > 1:
                log.info(f"Shard {index + 1:,} of {len(shards):,} is trained.")
        trained.append(found)
    if source := next((shard.folder for shard in trained if shard.tensors is not None), None):
        for file in source.glob("adapter_*"):
            shutil.copyfile(file, attempt.folder / file.name)
    return trained


def _on_ray(context: Context, jobs: Iterable[ShardJob]) -> Iterator[ShardResult]:
    log.info("Training on Ray")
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
