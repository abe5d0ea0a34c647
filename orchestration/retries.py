"""Launch a sensor's run again if it was stopped. Dagster itself never uses a run key twice."""

import time
from itertools import count

import dagster as dg

_RUN_KEY = "dagster/run_key"


def next_run_key(instance: dg.DagsterInstance, run_key: str) -> str:
    """Return an unused key if the work's last run was stopped, or else that run's key.

    The first retry is immediate. Later ones wait 1, 3, 7... minutes, in case the run itself is
    what gets its process killed.
    """
    key = run_key
    for retries in count():
        records = instance.get_run_records(dg.RunsFilter(tags={_RUN_KEY: key}), limit=1)
        if not records or not _was_stopped(instance, records[0].dagster_run):
            break
        if time.time() - (records[0].end_time or 0) < 60 * (2**retries - 1):
            break
        key = f"{run_key} retry {retries + 1}"
    return key


def cancel_abandoned_runs(instance: dg.DagsterInstance) -> None:
    """Mark the sensors' unfinished runs as cancelled. Call it only while no daemon is running."""
    status = dg.DagsterRunStatus
    unfinished = [status.NOT_STARTED, status.STARTING, status.STARTED, status.CANCELING]
    for run in instance.get_runs(dg.RunsFilter(statuses=unfinished)):
        if _RUN_KEY in run.tags:
            instance.report_run_canceled(run, "The run was stopped along with `headwater ui`.")


def _was_stopped(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Say whether a run was cancelled, interrupted or killed, and did not fail by itself."""
    if not run.is_failure:
        return run.status == dg.DagsterRunStatus.CANCELED
    failures = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
    errors = (failure.get_dagster_event().step_failure_data.error for failure in failures)
    return all(error and "Interrupt" in str(error.cls_name) for error in errors)
