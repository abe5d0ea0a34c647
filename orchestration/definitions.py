"""The Dagster definitions. `workspace.yaml` loads `defs`, for the project in HEADWATER_PROJECT."""

import os
from pathlib import Path

import dagster as dg

from headwater.assets.adapter.assets import build_assets
from headwater.assets.adapter.resource import ProjectResource

MAIN_JOB = "retrain"


def build_definitions(folder: Path) -> dg.Definitions:
    # Steps share one process: each new one would spend many seconds on imports.
    executor = dg.in_process_executor
    description = "Bring every asset up to date, from the sources to the registry."
    return dg.Definitions(
        assets=build_assets(),
        jobs=[
            dg.define_asset_job(
                MAIN_JOB,
                description=description,
                selection=dg.AssetSelection.assets("release").upstream(),
                executor_def=executor,
            )
        ],
        resources={"headwater": ProjectResource(folder=str(folder))},
        executor=executor,
    )


@dg.definitions
def defs() -> dg.Definitions:
    return build_definitions(Path(os.environ.get("HEADWATER_PROJECT", ".")).resolve())
