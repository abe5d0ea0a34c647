"""Run a job in this process, as a run in the project's own Dagster instance."""

from collections.abc import Mapping, Sequence

import dagster as dg

from headwater.assets.adapter.resource import ERROR_KIND, ERROR_KINDS, handing_over
from headwater.errors import HeadwaterError
from headwater.orchestration.definitions import MAIN_JOB, build_definitions
from headwater.orchestration.erasure.job import ERASE_JOB, ops_config
from headwater.steps.contract import Context
from headwater.workspace import Workspace

_INSTANCE = """\
telemetry:
  enabled: false
# No form that asks for an email address.
nux:
  enabled: false
# Raw output is not kept: a library may print a row.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
# Runs start at once, and wait their turn at the project's lock.
run_coordinator:
  module: dagster.core.run_coordinator
  class: DefaultRunCoordinator
"""


def open_instance(workspace: Workspace) -> dg.DagsterInstance:
    workspace.dagster_home.mkdir(exist_ok=True)
    if not (config := workspace.dagster_home / "dagster.yaml").exists():
        config.write_text(_INSTANCE)
    return dg.DagsterInstance.from_config(str(workspace.dagster_home))


def materialize(context: Context, assets: Sequence[str], overrides: Sequence[str]) -> None:
    """Bring these assets and all that they need up to date, or raise the first step's error."""
    definitions = build_definitions(context.workspace.folder, context.settings)
    selection = dg.AssetSelection.assets(*assets).upstream()
    keys = list(selection.resolve(definitions.resolve_asset_graph()))
    _execute(context, definitions.resolve_job_def(MAIN_JOB), overrides, assets=keys)


def run_erasure(context: Context, request_ids: list[str], overrides: Sequence[str]) -> None:
    definitions = build_definitions(context.workspace.folder, context.settings)
    _execute(context, definitions.resolve_job_def(ERASE_JOB), overrides, ops_config(request_ids))


def _execute(
    context: Context,
    job: dg.JobDefinition,
    overrides: Sequence[str],
    ops: Mapping[str, object] | None = None,
    assets: Sequence[dg.AssetKey] | None = None,
) -> None:
    with open_instance(context.workspace) as instance, handing_over(overrides) as shown:
        config = {"folder": str(context.workspace.folder), "overrides": shown}
        result = job.execute_in_process(
            run_config={
                "ops": ops or {},
                "resources": {"headwater": {"config": config}},
                "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
            },
            instance=instance,
            asset_selection=assets,
            raise_on_error=False,
        )
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if (data := failure.user_failure_data) and ERROR_KIND in data.metadata:
            [kind] = [k for k in ERROR_KINDS if k.__name__ == data.metadata[ERROR_KIND].value]
            raise kind(data.description)
        if failure.error and "Interrupt" in str(failure.error.cls_name):
            raise KeyboardInterrupt
    if not result.success:
        raise HeadwaterError(
            f"The run did not finish. `headwater ui` shows its events, as {result.run_id}."
        )
