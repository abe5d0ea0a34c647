"""Decide from the ledger whether the schedule or a sensor has a run to launch."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import dagster as dg

from headwater.assets.graph import graph_of
from headwater.assets.steps.raw import Raw
from headwater.audit.outside_models import awaiting_models
from headwater.audit.registry import refresh_tags
from headwater.audit.requests import draft_expiry
from headwater.curation.intake.arrival import being_written, source_files
from headwater.hashing import digest
from headwater.ledger.entries import Build, Request
from headwater.lineage.overrides import with_champions_overrides
from headwater.lineage.releases import is_tainted, last_release, model_specs
from headwater.lineage.restrictions import Restrictions, today
from headwater.notices import announce
from headwater.orchestration.erasure.sequence import ready_erasures
from headwater.steps.contract import Context
from headwater.steps.freshness import asset_statuses

_BUSY = "A run is under way."
_NONE_EXPIRED = "No row is past its retention."


@dataclass(frozen=True)
class Launch:
    """A run to launch: the erasure of some requests or, without any, a retraining."""

    run_key: str | None
    erasures: tuple[str, ...] = ()
    expired: bool = False  # erase the rows that are past their retention


Decision = Launch | str  # a text is the reason to launch nothing


def _retrain(context: Context, run_key: str | None = None) -> Launch:
    with_champions_overrides(context.workspace, {})  # if it raises, that is the reason to skip
    return Launch(run_key)


def _erase(requests: list[Request]) -> Launch:
    """Launch an erasure. Its key holds the date, so one that fails is retried the next day."""
    return Launch(f"{requests[-1].id} {today()}", tuple(request.id for request in requests))


def anything_new(context: Context) -> Decision:
    statuses = asset_statuses(graph_of(context), context)
    # Only a run asks the Hub whether a data set there has changed.
    sources = context.settings.sources.values()
    remote = any(path.startswith("hf://") for source in sources for path in source.path)
    if all(status.state == "fresh" for status in statuses.values()) and not remote:
        return "Nothing has changed since the last run."
    return _retrain(context)


def new_files(context: Context) -> Decision:
    workspace, settings = context.workspace, context.settings
    if not settings.schedule.new_files:
        return "schedule.new_files is off."
    if not (raw := workspace.ledger.current("raw")):
        return "The project has not run yet."
    if unfinished := being_written(workspace.folder, settings):
        return f"{unfinished[0]} may still be being written."
    if workspace.is_busy():
        return _BUSY
    hashes = Raw().parameters(context)["files"]
    if hashes == _files_of(raw) and not _awaits_release(context, raw):
        return "No source file is new or changed."
    # Files that made a run fail are not tried again until they are touched.
    files = source_files(workspace.folder, settings).items()
    return _retrain(
        context, digest([hashes, {name: path.stat().st_ctime_ns for name, path in files}])
    )


def _files_of(raw: Build) -> Any:
    return raw.fingerprint.parameters["files"]


def _awaits_release(context: Context, raw: Build) -> bool:
    """Say whether `raw` has read new files, in a run that then stopped short of `release`."""
    ledger, graph = context.workspace.ledger, graph_of(context)
    release = ledger.current("release")
    if release and "raw" in release.ancestors:
        earlier = ledger.build(release.ancestors["raw"])
    else:
        *_, earlier = ledger.history(Build, "raw")  # the first
    if _files_of(earlier) == _files_of(raw) or "release" not in graph:
        return False
    return asset_statuses(graph, context)["release"].state in ("stale", "missing")


def new_restrictions(sensor: dg.SensorEvaluationContext, context: Context) -> Decision:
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
        return _erase(due)
    release = workspace.ledger.current("release")
    followed = release.fingerprint.parameters["restrictions"] if release else {}
    names = in_force.keys() - {"as_of", "retention_days"}  # the sensor `retention` follows those
    if release is None or all(followed.get(name) == in_force[name] for name in names):
        return "No released model is waiting to follow a request or a withdrawal."
    return _retrain(context, digest([release.number, in_force, today()]))


def expired_rows(sensor: dg.SensorEvaluationContext, context: Context) -> Decision:
    """Erase expired rows in batches or, without `schedule.erase`, only retrain."""
    if not context.settings.schedule.erase:
        return _retire_expired_rows(sensor, context)
    day, ledger = today(), context.workspace.ledger
    batches = [request for request in ledger.requests() if request.target == "expired"]
    if not (due := [request for request in batches if request.state in ("open", "erasing")]):
        pause = timedelta(context.settings.erasure.batch_days)
        if any(batch.received and day - batch.received < pause for batch in batches):
            return "The last batch is less than erasure.batch_days old."
        return Launch(f"expired {day}", expired=True) if draft_expiry(context) else _NONE_EXPIRED
    return _erase(due)


def _retire_expired_rows(sensor: dg.SensorEvaluationContext, context: Context) -> Decision:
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
        return message
    return _retrain(context, digest([expiry.keys, today()]))


def near_deadlines(sensor: dg.SensorEvaluationContext, context: Context) -> Decision:
    day = today()
    near = {
        request.id: request.deadline.isoformat()
        for request in [*ready_erasures(context), *awaiting_models(context.workspace)]
        if request.deadline
        and (request.deadline - day).days <= context.settings.notify.deadline_days
    }
    if not near:
        return "No erasure request is near its deadline."
    listed = ", ".join(f"{request_id} on {deadline}" for request_id, deadline in near.items())
    message = f"Erasures are due: {listed}. `headwater erase` completes them."
    mark = digest([day, near])
    if sensor.cursor != mark and announce(context.settings, "deadline_near", message, due=near):
        sensor.update_cursor(mark)
    return message
