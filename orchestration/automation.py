"""The schedule and the sensors. Each launches a run only if the ledger shows work to do."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from headwater.assets.adapter.resource import ERASE_JOB, failure_of
from headwater.assets.graph import graph_for
from headwater.assets.steps.raw import Raw
from headwater.audit.registry import refresh_tags
from headwater.audit.requests import draft_expiry, record
from headwater.curation.intake.arrival import being_written, source_files
from headwater.errors import HeadwaterError, InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build, Request
from headwater.lineage.overrides import with_champions_overrides
from headwater.lineage.releases import is_tainted, last_release, model_specs
from headwater.lineage.restrictions import Restrictions, today
from headwater.notices import announce
from headwater.orchestration.erasure.job import erase_job, ops_config
from headwater.orchestration.erasure.sequence import ready_erasures
from headwater.orchestration.retries import next_run_key
from headwater.settings.loading import load_settings
from headwater.settings.operations import Schedule
from headwater.steps.contract import Context
from headwater.steps.freshness import asset_statuses
from headwater.workspace.opening import open_workspace

MAIN_JOB = "retrain"

Tick = dg.RunRequest | dg.SkipReason

_BUSY = dg.SkipReason("A run is under way.")
_NONE_EXPIRED = dg.SkipReason("No row is past its retention.")

# Dagster passes this argument itself, whenever it binds resources to their jobs.
warnings.filterwarnings("ignore", "Parameter `owners` of initializer `(Sensor|Schedule)Definition")


def schedules(folder: Path, settings: Schedule, retrain: Any) -> list[dg.ScheduleDefinition]:
    if settings.cron is None:
        return []
    try:
        schedule = dg.ScheduleDefinition(
            name="retraining",
            description="Retrains at the times in `schedule.cron`, if anything has changed.",
            job=retrain,
            cron_schedule=settings.cron,
            execution_timezone=settings.timezone,
            execution_fn=lambda _: _with_project(folder, _anything_new),
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
    except dg.DagsterInvalidDefinitionError:
        raise InputError('Bad setting schedule.cron: write it like "0 3 * * 1".') from None
    return [schedule]


def sensors(folder: Path, retrain: Any) -> list[dg.SensorDefinition]:
    @_sensor(15, job=retrain)
    def new_files(context: dg.SensorEvaluationContext) -> Tick:
        """Retrains when a source has new rows, and its files are no longer being written."""
        return _retrying(context, _with_project(folder, _new_files))

    @_sensor(30, jobs=[retrain, erase_job])
    def requests(context: dg.SensorEvaluationContext) -> Tick:
        """Retrains after a request or a withdrawal. With `schedule.erase`, completes erasures."""
        return _retrying(context, _with_project(folder, partial(_new_restrictions, context)))

    @_sensor(3600, jobs=[retrain, erase_job])
    def retention(context: dg.SensorEvaluationContext) -> Tick:
        """Retrains without rows past their retention. With `schedule.erase`, erases them."""
        return _retrying(context, _with_project(folder, partial(_expired_rows, context)))

    @_sensor(600)
    def deadlines(context: dg.SensorEvaluationContext) -> Tick:
        """Announces, once a day, the erasure requests that are nearly due or late."""
        return _with_project(folder, partial(_near_deadlines, context))

    @dg.run_failure_sensor(
        minimum_interval_seconds=30, default_status=dg.DefaultSensorStatus.RUNNING
    )
    def failures(context: dg.RunFailureSensorContext) -> None:
        """Announces a failed run. One from the command line announces itself."""
        run, settings = context.dagster_run, load_settings(folder)
        assets = {key.to_user_string() for key in run.asset_selection or ()}
        if run.job_name in (MAIN_JOB, ERASE_JOB) or not assets.isdisjoint(graph_for(settings)):
            error = failure_of(context.get_step_failure_events(), run.run_id)
            announce(settings, "run_failed", str(error), job=run.job_name, run=run.run_id)

    return [new_files, requests, retention, deadlines, failures]


def _sensor(seconds: int, **targets: Any) -> Callable[[Callable[..., Tick]], dg.SensorDefinition]:
    """Declare a sensor that is on by default, with its docstring as its description."""
    return lambda tick: dg.sensor(
        minimum_interval_seconds=seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=tick.__doc__,
        **targets,
    )(tick)


def _with_project(folder: Path, decide: Callable[[Context], Tick]) -> Tick:
    """Decide a tick on freshly read settings. An error becomes the reason for skipping."""
    try:
        settings = load_settings(folder)
        return decide(Context(open_workspace(folder, settings), settings))
    except HeadwaterError as error:
        return dg.SkipReason(str(error))


def _retrying(sensor: dg.SensorEvaluationContext, tick: Tick) -> Tick:
    """Give a run request a new key if the last run for the same work was stopped."""
    if isinstance(tick, dg.RunRequest) and tick.run_key:
        with suppress(dg.DagsterInvariantViolationError):  # evaluated without an instance
            return tick.with_replaced_attrs(run_key=next_run_key(sensor.instance, tick.run_key))
    return tick


def _retrain(context: Context, run_key: str | None = None) -> dg.RunRequest:
    with_champions_overrides(context.workspace, {})  # if it raises, that is the reason to skip
    config = {"folder": str(context.workspace.folder), "wait_for_files": True, "as_champion": True}
    run_config = {"resources": {"headwater": {"config": config}}}
    return dg.RunRequest(run_key, run_config, job_name=MAIN_JOB)


def _erase(context: Context, requests: list[Request]) -> dg.RunRequest:
    """Request an erasure. Its key holds the date, so one that fails is retried the next day."""
    ids = [request.id for request in requests]
    run_key = f"{ids[-1]} {today()}"
    return dg.RunRequest(run_key, {"ops": ops_config(ids)}, job_name=ERASE_JOB)


def _anything_new(context: Context) -> Tick:
    statuses = asset_statuses(graph_for(context.settings), context)
    # Only a run asks the Hub whether a data set there has changed.
    sources = context.settings.sources.values()
    remote = any(path.startswith("hf://") for source in sources for path in source.path)
    if all(status.state == "fresh" for status in statuses.values()) and not remote:
        return dg.SkipReason("Nothing has changed since the last run.")
    return _retrain(context)


def _new_files(context: Context) -> Tick:
    workspace, settings = context.workspace, context.settings
    if not settings.schedule.new_files:
        return dg.SkipReason("schedule.new_files is off.")
    if not (raw := workspace.ledger.current("raw")):
        return dg.SkipReason("The project has not run yet.")
    if unfinished := being_written(workspace.folder, settings):
        return dg.SkipReason(f"{unfinished[0]} may still be being written.")
    if workspace.is_busy():
        return _BUSY
    hashes = Raw().parameters(context)["files"]
    if hashes == _files_of(raw) and not _awaits_release(context, raw):
        return dg.SkipReason("No source file is new or changed.")
    # Files that made a run fail are not tried again until they are touched.
    files = source_files(workspace.folder, settings).items()
    return _retrain(
        context, digest([hashes, {name: path.stat().st_ctime_ns for name, path in files}])
    )


def _files_of(raw: Build) -> Any:
    return raw.fingerprint.parameters["files"]


def _awaits_release(context: Context, raw: Build) -> bool:
    """Say whether `raw` has read new files, in a run that then stopped short of `release`."""
    ledger, graph = context.workspace.ledger, graph_for(context.settings)
    release = ledger.current("release")
    if release and "raw" in release.ancestors:
        earlier = ledger.build(release.ancestors["raw"])
    else:
        *_, earlier = ledger.history(Build, "raw")  # the first
    if _files_of(earlier) == _files_of(raw) or "release" not in graph:
        return False
    return asset_statuses(graph, context)["release"].state in ("stale", "missing")


def _new_restrictions(sensor: dg.SensorEvaluationContext, context: Context) -> Tick:
    """Retag the registry, then erase what is due or retrain for changed restrictions."""
    workspace = context.workspace
    in_force = Restrictions.in_force(workspace, context.settings).summary()
    if sensor.cursor != digest(in_force):  # a withdrawal or an expiry has no command to retag
        refresh_tags(context)
        sensor.update_cursor(digest(in_force))
    if workspace.is_busy():
        return _BUSY
    due = [request for request in ready_erasures(context) if request.target != "expired"]
    if due and context.settings.schedule.erase:
        return _erase(context, due)
    release = workspace.ledger.current("release")
    followed = release.fingerprint.parameters["restrictions"] if release else {}
    names = in_force.keys() - {"as_of", "retention_days"}  # the sensor `retention` follows those
    if release is None or all(followed.get(name) == in_force[name] for name in names):
        return dg.SkipReason("No released model is waiting to follow a request or a withdrawal.")
    return _retrain(context, digest([release.number, in_force, today()]))


def _expired_rows(sensor: dg.SensorEvaluationContext, context: Context) -> Tick:
    """Erase expired rows in batches or, without `schedule.erase`, only retrain."""
    if not context.settings.schedule.erase:
        return _retire_expired_rows(sensor, context)
    day, ledger = today(), context.workspace.ledger
    batches = [request for request in ledger.requests() if request.target == "expired"]
    if not (due := [request for request in batches if request.state in ("open", "erasing")]):
        pause = timedelta(context.settings.erasure.batch_days)
        if any(batch.received and day - batch.received < pause for batch in batches):
            return dg.SkipReason("The last batch is less than erasure.batch_days old.")
        if not (expiry := draft_expiry(context)):
            return _NONE_EXPIRED
        due = record(context, [expiry])
    return _erase(context, due)


def _retire_expired_rows(sensor: dg.SensorEvaluationContext, context: Context) -> Tick:
    """Announce expired rows, and retrain if a released model learned from any. Delete nothing."""
    workspace, settings = context.workspace, context.settings
    if not (expiry := draft_expiry(context)):
        return _NONE_EXPIRED
    message = "Rows are past their retention. `headwater erase --expired` erases them."
    period = str(today().toordinal() // settings.erasure.batch_days)
    if sensor.cursor != period and announce(settings, "rows_expired", message):
        sensor.update_cursor(period)
    releases = (last_release(workspace, settings, asset) for asset in model_specs(workspace))
    models = (release.champion or release.candidate for release in releases if release)
    if not any(is_tainted(workspace, settings, model) for model in models):
        return dg.SkipReason(message)
    return _retrain(context, digest([expiry.keys, today()]))


def _near_deadlines(sensor: dg.SensorEvaluationContext, context: Context) -> Tick:
    day = today()
    near = {
        request.id: request.deadline.isoformat()
        for request in ready_erasures(context)
        if request.deadline
        and (request.deadline - day).days <= context.settings.notify.deadline_days
    }
    if not near:
        return dg.SkipReason("No erasure request is near its deadline.")
    listed = ", ".join(f"{request_id} on {deadline}" for request_id, deadline in near.items())
    message = f"Erasures are due: {listed}. `headwater erase` completes them."
    mark = digest([day, near])
    if sensor.cursor != mark and announce(context.settings, "deadline_near", message, due=near):
        sensor.update_cursor(mark)
    return dg.SkipReason(message)
