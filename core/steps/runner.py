"""The one wrapper around every step: it guards, skips, stores, reconciles, records and checks."""

import shutil
import time
from dataclasses import dataclass
from itertools import islice
from urllib.parse import urlsplit

import polars as pl

from headwater.continuity import back_up_requests, require_up_to_date
from headwater.errors import CheckError, HeadwaterError, InputError, without_text
from headwater.hashing import digest
from headwater.ledger.entries import Build, Counts, Recipe, Review, Start
from headwater.parts import Parts
from headwater.pieces import as_parquet, columns_of
from headwater.progress import duration, log
from headwater.records import DECISIONS, conform, version_of
from headwater.restrictions import Restrictions
from headwater.row_hashes import SIZE, row_hashes, version_from
from headwater.steps.accounting import reconcile
from headwater.steps.contract import (
    Attempt,
    Context,
    Files,
    Graph,
    Pieces,
    Rows,
    Step,
    with_ancestors,
)
from headwater.steps.freshness import recipe_of, require_sound, thresholds_of
from headwater.store import REPORT, TABLE, Shelf


@dataclass(frozen=True)
class Outcome:
    build: Build
    review: Review
    skipped: bool

    @property
    def error(self) -> HeadwaterError | None:
        """Why the version did not become current, if it did not."""
        if not (failures := self.review.failures):
            return None
        lines = [f"{self.build.topic} failed the check {v.check}. {v.message}" for v in failures]
        blames_input = any(verdict.blames_input for verdict in failures)
        return (InputError if blames_input else CheckError)("\n".join(lines))


def run_step(step: Step, graph: Graph, context: Context) -> Outcome:
    """Bring one asset up to date. Whatever goes wrong, the error that leaves here has no text."""
    try:
        with context.workspace.locked():
            if not context.from_snapshots:
                require_up_to_date(context.workspace)
            require_sound(graph, context, step.inputs, f"build {step.name}")
            step.prepare(context)
            recipe = recipe_of(step, context)
            reused = _reusable(step, context, recipe)
            build = reused or _compute(step, graph, context, recipe)
            review = _review(step, context, build)
    except Exception as error:
        failure = without_text(error, step.name)
    else:
        _announce(build, review, skipped=reused is not None)
        return Outcome(build, review, skipped=reused is not None)
    raise failure  # outside the handler, so that the original is not chained into Dagster's logs


def _reusable(step: Step, context: Context, recipe: Recipe) -> Build | None:
    store, builds = context.workspace.store, context.workspace.ledger.history(Build, step.name)
    for build in islice(builds, 1 if step.stateful else None):
        if build.recipe.fingerprint == recipe.fingerprint:
            is_intact = all(store.is_intact(*found) for found in build.objects)
            return build if is_intact and not _is_tainted_model(context, build) else None
    return None


def _is_tainted_model(context: Context, build: Build) -> bool:
    """Equal inputs can have different histories, as when a reviewer's label changed nothing."""
    if build.shelf != "weights" or "consumed" not in build.tables:
        return False
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    return restrictions.tainted_rows(context.workspace, build) > 0


def _compute(step: Step, graph: Graph, context: Context, recipe: Recipe) -> Build:
    log.info(f"{step.name}: started")
    started, store = time.monotonic(), context.workspace.store
    inputs, cache = [context.current(name) for name in step.inputs], context.workspace.cache
    cache.computed = cache.found = 0
    with context.tracker.run(step.name, recipe, inputs) as run_id, store.scratch() as folder:
        endpoints = [access.url for access in context.settings.language_models.values()]
        hosts = sorted({urlsplit(url).netloc.rpartition("@")[2] for url in endpoints if url})
        context.workspace.ledger.append(
            Start(topic=step.name, mlflow_run_id=run_id, endpoints=hosts)
        )
        back_up_requests(context.workspace)
        progress = store.progress(step.name, recipe.fingerprint)
        parts = Parts(progress, store, recipe.code)
        output = step.compute(context, Attempt(folder, run_id, parts))
        tables, counts = dict(output.tables), None
        if output.decisions is not None:
            tables["decisions"] = conform(output.decisions, DECISIONS)
            counts = _count(context, output, tables["decisions"], inputs[0] if inputs else None)
        shelf: Shelf
        if isinstance(output, Files):
            shelf, version = output.shelf, output.version
            store.put(shelf, version, folder)
        else:
            shelf, version = "rows", _put_rows(context, output)
        # With its columns, or all empty tables would be one object.
        names = {name: digest([own.columns, version_of(own)]) for name, own in tables.items()}
        for name, table in tables.items():
            store.put_frame("tables", names[name], table)
        metrics = _count_metrics(counts) | output.metrics
        context.tracker.log_result(run_id, version, metrics)
        if (report := store.path(shelf, version) / REPORT).exists():
            context.tracker.link_report(run_id, report)
    shutil.rmtree(progress, ignore_errors=True)
    ancestors = with_ancestors(graph, step.inputs)
    build = Build(
        topic=step.name,
        recipe=recipe,
        shelf=shelf,
        version=version,
        ancestors={other.name: context.current(other.name).number for other in ancestors},
        counts=counts,
        metrics=metrics,
        details=output.details,
        tables=names,
        parts=parts.used,
        computed=cache.computed,
        cached=cache.found,
        mlflow_run_id=run_id,
        seconds=round(time.monotonic() - started, 2),
    )
    seals = {"/".join(found): store.seal(*found) for found in build.objects}
    return context.workspace.ledger.append(build.model_copy(update={"seals": seals}))


def _count(
    context: Context, output: Rows | Pieces | Files, decisions: pl.DataFrame, source: Build | None
) -> Counts:
    if isinstance(output, Rows):
        return reconcile(context.rows(source) if source else None, conform(output.rows), decisions)
    if isinstance(output, Pieces):  # `Work` has compared each piece's content
        after = columns_of(output.pieces, "id")
    else:
        after = output.tables["consumed"].filter(via="trained").select("id").unique()
    before = columns_of(context.pieces(source), "id") if source else None
    return reconcile(before, after, decisions)


def _put_rows(context: Context, output: Rows | Pieces) -> str:
    """Rows that fit one piece are stored as one table, however many they came in."""
    store, pieces = context.workspace.store, output.pieces if isinstance(output, Pieces) else []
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


def _review(step: Step, context: Context, build: Build) -> Review:
    ledger, thresholds = context.workspace.ledger, thresholds_of(context)
    for age, review in enumerate(ledger.history(Review, step.name)):
        if (review.build, review.thresholds) == (build.number, thresholds):
            # An older verdict still holds, and appending it makes its version the latest again.
            return review if age == 0 else ledger.append(review)
    verdicts = step.check(context, build)
    context.tracker.log_verdicts(build.mlflow_run_id, verdicts)
    return ledger.append(
        Review(
            topic=step.name,
            build=build.number,
            version=build.version,
            thresholds=thresholds,
            verdicts=verdicts,
        )
    )


def _announce(build: Build, review: Review, skipped: bool) -> None:
    if not review.failures:
        how = "unchanged" if skipped else f"built in {duration(build.seconds)}"
        log.info(f"{build.topic}: {how} ({build.version[:12]})")
    for verdict in review.verdicts:
        if not verdict.passed and not verdict.blocking:
            log.warning(f"{build.topic}: {verdict.message}")
