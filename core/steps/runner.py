"""Run one step: guard its inputs, reuse or compute its output, store it, record it and check it."""

import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress, islice
from pathlib import Path
from urllib.parse import urlsplit

import polars as pl

from headwater.errors import CheckError, HeadwaterError, InputError, without_text
from headwater.ledger.entries import Build, CheckRun, Counts, Fingerprint, Start
from headwater.lineage.restrictions import Restrictions
from headwater.progress import duration, log
from headwater.records.chunks import Chunk, as_parquet, columns_of
from headwater.records.row_hashes import HASH_BYTES, row_hashes, version_from
from headwater.records.schema import DECISIONS, conform
from headwater.steps.accounting import reconcile
from headwater.steps.contract import Attempt, Chunks, Context, Files, Graph, Rows, Step
from headwater.steps.freshness import (
    changes_since,
    checks_hash,
    code_key,
    fingerprint_of,
    require_sound,
)
from headwater.steps.tables import put_table
from headwater.storage.intermediates import Intermediates
from headwater.storage.store import REPORT, TABLE, ObjectId, Store
from headwater.workspace.continuity import back_up_requests, require_up_to_date

StepOutput = Rows | Chunks | Files


@dataclass(frozen=True)
class Outcome:
    build: Build
    check_run: CheckRun
    skipped: bool  # a stored build was reused

    @property
    def error(self) -> HeadwaterError | None:
        """The error to raise if a blocking check failed, so that the build is not current."""
        if not (failures := self.check_run.failures):
            return None
        error_type = InputError if any(result.blames_input for result in failures) else CheckError
        return error_type("\n".join(self.check_run.failure_messages))


def run_step(step: Step, graph: Graph, context: Context) -> Outcome:
    """Bring one asset up to date. Any error is raised as a HeadwaterError that quotes no row."""
    try:
        with context.workspace.locked():
            if not context.from_snapshots:
                require_up_to_date(context.workspace)
            require_sound(graph, context, step.inputs, f"build {step.name}")
            step.prepare(context)
            fingerprint = fingerprint_of(step, context)
            reused = _find_reusable(step, context, fingerprint)
            build = reused or _compute(step, graph, context, fingerprint)
            outcome = Outcome(build, _run_checks(step, context, build), skipped=reused is not None)
    except Exception as error:
        failure = without_text(error, step.name)
    else:
        _log_outcome(outcome)
        return outcome
    raise failure  # outside the handler, so that the original is not chained into Dagster's logs


def is_settled(step: Step, context: Context) -> bool:
    """Return whether running a step would change nothing, given that its inputs are settled."""
    check_run = context.workspace.ledger.latest(CheckRun, step.name)
    if not check_run or check_run.failures or check_run.thresholds != checks_hash(step, context):
        return False
    try:
        reusable = _find_reusable(step, context, fingerprint_of(step, context))
    except HeadwaterError:  # the run will report it
        return False
    return reusable is not None and reusable.number == check_run.build


def report_unchanged(context: Context, steps: Iterable[Step]) -> None:
    """Log what running these settled steps would log."""
    for step in steps:
        if check_run := context.workspace.ledger.latest(CheckRun, step.name):
            _log_outcome(Outcome(context.current(step.name), check_run, skipped=True))


def _find_reusable(step: Step, context: Context, fingerprint: Fingerprint) -> Build | None:
    """Return the newest build with this fingerprint, unless it is damaged or tainted."""
    builds = context.workspace.ledger.history(Build, step.name)
    for build in islice(builds, 1 if step.stateful else None):
        if not changes_since(build, fingerprint, context) and step.is_in_place(context):
            is_intact = all(context.workspace.store.is_intact(*stored) for stored in build.objects)
            return build if is_intact and not _is_tainted_model(context, build) else None
    return None


def _is_tainted_model(context: Context, build: Build) -> bool:
    """Return whether a model consumed a barred row, even one that left its inputs unchanged."""
    if build.namespace != "weights" or "consumed" not in build.tables:
        return False
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    return restrictions.tainted_rows(context.workspace, build) > 0


def _compute(step: Step, graph: Graph, context: Context, fingerprint: Fingerprint) -> Build:
    """Compute the step inside an MLflow run, store its output, and append its build."""
    log.info(f"{step.name}: started")
    started = time.monotonic()
    store, cache = context.workspace.store, context.workspace.cache
    cache.misses = cache.hits = 0
    inputs = [context.current(name) for name in step.inputs]
    with context.tracker.run(step.name, fingerprint, inputs) as run_id, store.scratch() as folder:
        _record_start(step, context, run_id)
        unfinished = store.unfinished_folder(step.name, fingerprint.digest)
        intermediates = Intermediates(unfinished, store, code_key(step, context))
        visible = replace(context, declared_inputs=step.inputs) if step.is_confined else context
        output = step.compute(visible, Attempt(folder, run_id, intermediates))
        counts = _count_rows(context, output, inputs[0] if inputs else None)
        namespace, version = _store_output(context, output, folder)
        tables = _store_tables(store, output, context.workspace.ledger.latest(Build, step.name))
        metrics = _count_metrics(counts) | output.metrics
        context.tracker.log_result(run_id, version, metrics)
        if (report := store.path(namespace, version) / REPORT).exists():
            context.tracker.link_report(run_id, report)
    shutil.rmtree(unfinished, ignore_errors=True)
    ancestors = context.ancestor_builds(graph, step)
    if exported := output.exported:
        ancestors |= exported.ancestors | {exported.asset: exported.number}
    build = Build(
        asset=step.name,
        step_version=step.version,
        fingerprint=fingerprint,
        namespace=namespace,
        version=version,
        ancestors=ancestors,
        parent=output.parent.number if output.parent else None,
        base=output.base,
        carried_over=output.carried_over,
        sources=dict(output.sources),
        model=step.model_spec,
        counts=counts,
        metrics=metrics,
        details=output.details,
        tables=tables,
        intermediates=intermediates.used,
        computed=cache.misses,
        cached=cache.hits,
        mlflow_run_id=run_id,
        seconds=round(time.monotonic() - started, 2),
    )
    hashes = {"/".join(stored): store.manifest_hash(*stored) for stored in build.objects}
    return context.workspace.ledger.append(build.model_copy(update={"manifest_hashes": hashes}))


def _record_start(step: Step, context: Context, run_id: str) -> None:
    urls = [model.url for model in context.settings.language_models.values() if model.url]
    hosts = sorted({urlsplit(url).netloc.rpartition("@")[2] for url in urls})
    server = context.tracker.server
    start = Start(asset=step.name, mlflow_run_id=run_id, endpoints=hosts, tracking_uri=server)
    context.workspace.ledger.append(start)
    back_up_requests(context.workspace)


def _count_rows(context: Context, output: StepOutput, source: Build | None) -> Counts | None:
    """Count the rows kept and dropped, and verify that they account for those of `source`."""
    if output.decisions is None:
        return None
    decisions = conform(output.decisions, DECISIONS)
    if isinstance(output, Rows):
        return reconcile(context.rows(source) if source else None, conform(output.rows), decisions)
    if isinstance(output, Chunks):  # ids suffice, since `Work` has compared each chunk's content
        after = columns_of(output.chunks, "id")
    else:
        assert output.consumed is not None, "a step that drops rows must say which it consumed"
        after = output.consumed.filter(via="trained").select("id").unique()
    before = columns_of(context.chunks(source), "id") if source else None
    return reconcile(before, after, decisions)


def _store_output(context: Context, output: StepOutput, folder: Path) -> ObjectId:
    """Store a step's files or rows. Rows that fit one chunk become a single table."""
    store = context.workspace.store
    if isinstance(output, Files):
        store.put(output.namespace, output.version, folder)
        return output.namespace, output.version
    chunks = output.chunks if isinstance(output, Chunks) else []
    hashes = [chunk.hashes() for chunk in chunks]
    with store.scratch() as draft:
        if sum(map(len, hashes)) // HASH_BYTES > context.settings.compute.piece_rows:
            for number, chunk in enumerate(compress(chunks, hashes)):  # an empty one has no hashes
                chunk.link(draft / f"rows-{number:06}")
        else:
            frames = [output.rows] if isinstance(output, Rows) else map(Chunk.read, chunks)
            rows = conform(pl.concat(frames)).sort("id")
            (draft / TABLE).write_bytes(as_parquet(rows))
            hashes = hashes or [row_hashes(rows)]
        version = version_from(hashes)
        store.put("rows", version, draft)
    return "rows", version


def _store_tables(store: Store, output: StepOutput, last: Build | None) -> dict[str, str]:
    """Store an output's per-row tables, and map each one's name to its name in the store."""
    decisions = None if output.decisions is None else conform(output.decisions, DECISIONS)
    standard = {"consumed": output.consumed, "index": output.index, "decisions": decisions}
    tables = output.tables | {name: table for name, table in standard.items() if table is not None}
    earlier = last.tables if last else {}
    return {name: put_table(store, table, earlier.get(name)) for name, table in tables.items()}


def _count_metrics(counts: Counts | None) -> dict[str, float]:
    if counts is None:
        return {}
    dropped = {f"dropped.{reason}": count for reason, count in counts.dropped.items()}
    return {"rows_in": counts.rows_in, "rows": counts.rows, **dropped}


def _run_checks(step: Step, context: Context, build: Build) -> CheckRun:
    """Check a build, or reuse its results if neither the checks nor their thresholds changed."""
    ledger, thresholds = context.workspace.ledger, checks_hash(step, context)
    for age, check_run in enumerate(ledger.history(CheckRun, step.name)):
        if (check_run.build, check_run.thresholds) == (build.number, thresholds):
            # Appending an older check run makes its build the latest again.
            return check_run if age == 0 else ledger.append(check_run)
    results = step.check(context, build)
    context.tracker.log_check_results(build.mlflow_run_id, results)
    check_run = CheckRun(
        asset=step.name,
        build=build.number,
        version=build.version,
        thresholds=thresholds,
        results=results,
    )
    return ledger.append(check_run)


def _log_outcome(outcome: Outcome) -> None:
    build = outcome.build
    if not outcome.check_run.failures:
        status = "unchanged" if outcome.skipped else f"built in {duration(build.seconds)}"
        log.info(f"{build.asset}: {status} ({build.version[:12]})")
    for result in outcome.check_run.results:
        if not result.passed and not result.blocking:
            log.warning(f"{build.asset}: warning from {result.check}: {result.message}")
