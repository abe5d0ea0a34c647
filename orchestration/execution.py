"""Materialize assets in this process, as a run in the project's own Dagster instance."""

from collections.abc import Sequence

import dagster as dg

from headwater.assets.adapter.resource import ERROR_KIND, ERROR_KINDS
from headwater.errors import HeadwaterError
from headwater.orchestration.definitions import MAIN_JOB, build_definitions
from headwater.steps.contract import Context
from headwater.workspace import Workspace

_INSTANCE = """\
telemetry:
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
    workspace = context.workspace
    definitions = build_definitions(workspace.folder, context.settings)
    selection = dg.AssetSelection.assets(*assets).upstream()
    config = {"folder": str(workspace.folder), "overrides": list(overrides)}
    with open_instance(workspace) as instance:
        result = definitions.resolve_job_def(MAIN_JOB).execute_in_process(
            run_config={
                "resources": {"headwater": {"config": config}},
                "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
            },
            instance=instance,
            asset_selection=list(selection.resolve(definitions.resolve_asset_graph())),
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
