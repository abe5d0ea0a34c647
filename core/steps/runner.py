"""The one wrapper around every step: it guards, skips, stores, reconciles, records and checks."""

import shutil
import time
from dataclasses import dataclass, replace
from itertools import islice
from urllib.parse import urlsplit

import polars as pl

from headwater.errors import CheckError, HeadwaterError, InputError, without_text
from headwater.hashing import digest
from headwater.ledger.entries import Build, CheckRun, Counts, Fingerprint, Start
from headwater.lineage.restrictions import Restrictions
from headwater.progress import duration, log
from headwater.records.chunks import as_parquet, columns_of
from headwater.records.row_hashes import SIZE, row_hashes, version_from
from headwater.records.schema import DECISIONS, conform, version_of
from headwater.steps.accounting import reconcile
from headwater.steps.contract import (
    Attempt,
    Chunks,
    Context,
    Files,
    Graph,
    Rows,
    Step,
    with_ancestors,
)
from headwater.steps.freshness import changes_since, fingerprint_of, require_sound, thresholds_of
from headwater.storage.intermediates import Intermediates
from headwater.storage.store import REPORT, TABLE, Namespace
from headwater.workspace.continuity import back_up_requests, require_up_to_date


@dataclass(frozen=True)
class Outcome:
    build: Build
    check_run: CheckRun
    skipped: bool

    @property
    def error(self) -> HeadwaterError | None:
        """Why the version did not become current, if it did not."""
        if not (failures := self.check_run.failures):
            return None
        lines = [f"{self.build.asset} failed the check {v.check}. {v.message}" for v in failures]
        blames_input = any(result.blames_input for result in failures)
        return (InputError if blames_input else CheckError)("\n".join(lines))


def run_step(step: Step, graph: Graph, context: Context) -> Outcome:
    """Bring one asset up to date. Whatever goes wrong, the error that leaves here has no text."""
    try:
        with context.workspace.locked():
            if not context.from_snapshots:
                require_up_to_date(context.workspace)
            require_sound(graph, context, step.inputs, f"build {step.name}")
            step.prepare(context)
            fingerprint = fingerprint_of(step, context)
            reused = _reusable(step, context, fingerprint)
            build = reused or _compute(step, graph, context, fingerprint)
            check_run = _run_checks(step, context, build)
    except Exception as error:
        failure = without_text(error, step.name)
    else:
        _announce(build, check_run, skipped=reused is not None)
        return Outcome(build, check_run, skipped=reused is not None)
    raise failure  # outside the handler, so that the original is not chained into Dagster's logs


def _reusable(step: Step, context: Context, fingerprint: Fingerprint) -> Build | None:
    store, builds = context.workspace.store, context.workspace.ledger.history(Build, step.name)
    for build in islice(builds, 1 if step.stateful else None):
        if not changes_since(build, fingerprint, context):
            is_intact = all(store.is_intact(*found) for found in build.objects)
            return build if is_intact and not _is_tainted_model(context, build) else None
    return None


def _is_tainted_model(context: Context, build: Build) -> bool:
    """Equal inputs can have different histories, as when a reviewer's label changed nothing."""
    if build.namespace != "weights" or "consumed" not in build.tables:
        return False
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    return restrictions.tainted_rows(context.workspace, build) > 0


def _compute(step: Step, graph: Graph, context: Context, fingerprint: Fingerprint) -> Build:
    log.info(f"{step.name}: started")
    started, store = time.monotonic(), context.workspace.store
    inputs, cache = [context.current(name) for name in step.inputs], context.workspace.cache
    cache.computed = cache.found = 0
    with context.tracker.run(step.name, fingerprint, inputs) as run_id, store.scratch() as folder:
        endpoints = [access.url for access in context.settings.language_models.values()]
        hosts = sorted({urlsplit(url).netloc.rpartition("@")[2] for url in endpoints if url})
        context.workspace.ledger.append(
            Start(asset=step.name, mlflow_run_id=run_id, endpoints=hosts)
        )
        back_up_requests(context.workspace)
        progress = store.progress(step.name, fingerprint.digest)
        intermediates = Intermediates(
            progress, store, _intermediates_key(step, context, fingerprint)
        )
        given = replace(context, declared_inputs=step.inputs) if step.is_confined else context
        output = step.compute(given, Attempt(folder, run_id, intermediates))
        provenance = {"consumed": output.consumed, "index": output.index}
        tables = output.tables | {n: table for n, table in provenance.items() if table is not None}
        counts = None
        if output.decisions is not None:
            tables["decisions"] = conform(output.decisions, DECISIONS)
            counts = _count(context, output, tables["decisions"], inputs[0] if inputs else None)
        namespace: Namespace
        if isinstance(output, Files):
            namespace, version = output.namespace, output.version
            store.put(namespace, version, folder)
        else:
            namespace, version = "rows", _put_rows(context, output)
        # With its columns, or all empty tables would be one object.
        names = {name: digest([own.columns, version_of(own)]) for name, own in tables.items()}
        for name, table in tables.items():
            store.put_frame("tables", names[name], table)
        metrics = _count_metrics(counts) | output.metrics
        context.tracker.log_result(run_id, version, metrics)
        if (report := store.path(namespace, version) / REPORT).exists():
            context.tracker.link_report(run_id, report)
    shutil.rmtree(progress, ignore_errors=True)
    ancestors = with_ancestors(graph, step.inputs)
    build = Build(
        asset=step.name,
        step_version=step.version,
        fingerprint=fingerprint,
        namespace=namespace,
        version=version,
        ancestors={other.name: context.current(other.name).number for other in ancestors},
        parent=output.parent.number if output.parent else None,
        base=output.base,
        carried_over=output.carried_over,
        sources=dict(output.sources),
        model=step.model_spec,
        counts=counts,
        metrics=metrics,
        details=output.details,
        tables=names,
        intermediates=intermediates.used,
        computed=cache.computed,
        cached=cache.found,
        mlflow_run_id=run_id,
        seconds=round(time.monotonic() - started, 2),
    )
    manifest_hashes = {"/".join(found): store.manifest_hash(*found) for found in build.objects}
    return context.workspace.ledger.append(
        build.model_copy(update={"manifest_hashes": manifest_hashes})
    )


def _intermediates_key(step: Step, context: Context, now: Fingerprint) -> str:
    """Name the code under which finished chunks and shards are stored.

    A project from format 2 keeps the name that it used then, so that its shards are found again.
    """
    builds = context.workspace.ledger.history(Build, step.name)
    earlier = [build.fingerprint for build in builds if build.step_version == step.version]
    adopted = [then.code for then in earlier if then.libraries is None]
    if adopted and all(then.libraries in (None, now.libraries) for then in earlier):
        return adopted[0]
    return digest([step.name, now.code, now.libraries])


def _count(
    context: Context, output: Rows | Chunks | Files, decisions: pl.DataFrame, source: Build | None
) -> Counts:
    if isinstance(output, Rows):
        return reconcile(context.rows(source) if source else None, conform(output.rows), decisions)
    if isinstance(output, Chunks):  # `Work` has compared each piece's content
        after = columns_of(output.chunks, "id")
    else:
        assert output.consumed is not None, "a step that drops rows must say which it consumed"
        after = output.consumed.filter(via="trained").select("id").unique()
    before = columns_of(context.chunks(source), "id") if source else None
    return reconcile(before, after, decisions)


def _put_rows(context: Context, output: Rows | Chunks) -> str:
    """Rows that fit one piece are stored as one table, however many they came in."""
    store, pieces = context.workspace.store, output.chunks if isinstance(output, Chunks) else []
    hashes = [piece.hashes() for piece in pieces]
    with store.scratch() as draft:
        if sum(map(len, hashes)) > SIZE * context.settings.compute.piece_rows:
            for at, piece in enumerate(
                piece for piece, own in zip(pieces, hashes, strict=True) if own
            ):
                piece.link(draft / f"rows-{at:06}")
        else:
            rows = (
                output.rows if isinstance(output, Rows) else pl.concat(own.read() for own in pieces)
            )
            (draft / TABLE).write_bytes(as_parquet(rows := conform(rows).sort("id")))
            hashes = hashes or [row_hashes(rows)]
        store.put("rows", version := version_from(hashes), draft)
    return version


def _count_metrics(counts: Counts | None) -> dict[str, float]:
    if counts is None:
        return {}
    dropped = {f"dropped.{reason}": count for reason, count in counts.dropped.items()}
    return {"rows_in": counts.rows_in, "rows": counts.rows, **dropped}


def _run_checks(step: Step, context: Context, build: Build) -> CheckRun:
    ledger, thresholds = context.workspace.ledger, thresholds_of(step, context)
    for age, check_run in enumerate(ledger.history(CheckRun, step.name)):
        if (check_run.build, check_run.thresholds) == (build.number, thresholds):
            # An older verdict still holds, and appending it makes its version the latest again.
            return check_run if age == 0 else ledger.append(check_run)
    results = step.check(context, build)
    context.tracker.log_check_results(build.mlflow_run_id, results)
    return ledger.append(
        CheckRun(
            asset=step.name,
            build=build.number,
            version=build.version,
            thresholds=thresholds,
            results=results,
        )
    )


def _announce(build: Build, check_run: CheckRun, skipped: bool) -> None:
    if not check_run.failures:
        how = "unchanged" if skipped else f"built in {duration(build.seconds)}"
        log.info(f"{build.asset}: {how} ({build.version[:12]})")
    for result in check_run.results:
        if not result.passed and not result.blocking:
            log.warning(f"{build.asset}: {result.message}")
