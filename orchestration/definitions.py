"""The Dagster definitions. `workspace.yaml` loads `defs`, for the project in HEADWATER_PROJECT."""

import os
from pathlib import Path

import dagster as dg

from headwater.assets.adapter.assets import build_assets
from headwater.assets.adapter.resource import ProjectResource
from headwater.assets.graph import graph_for
from headwater.orchestration.automation import MAIN_JOB, schedules, sensors
from headwater.orchestration.erasure.job import IN_MEMORY, erase_job
from headwater.settings.loading import settings_or_defaults
from headwater.settings.schema import Settings


def build_definitions(folder: Path, settings: Settings | None = None) -> dg.Definitions:
    """Return a deployment's definitions or, given its `settings`, those for one command's run."""
    is_displayed = settings is None
    settings = settings or settings_or_defaults(folder)
    graph = graph_for(settings)
    # Steps share one process: each new one would spend many seconds on imports.
    executor = dg.in_process_executor
    retrain = dg.define_asset_job(
        MAIN_JOB,
        description="Bring every asset up to date, from the sources to the registry.",
        selection=dg.AssetSelection.assets(*graph).upstream(),
        executor_def=executor,
    )
    return dg.Definitions(
        assets=build_assets(graph, is_displayed),
        jobs=[retrain, erase_job],
        schedules=schedules(folder, settings.schedule, retrain),
        sensors=sensors(folder, retrain),
        resources={"headwater": ProjectResource(folder=str(folder)), IN_MEMORY: dg.mem_io_manager},
        executor=executor,
    )


@dg.definitions
def defs() -> dg.Definitions:
    return build_definitions(Path(os.environ.get("HEADWATER_PROJECT", ".")).resolve())
