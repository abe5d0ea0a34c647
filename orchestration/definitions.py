"""The Dagster definitions. `workspace.yaml` loads `defs`, for the project in HEADWATER_PROJECT."""

import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from headwater.assets.adapter.assets import build_asset
from headwater.assets.adapter.names import Names
from headwater.assets.adapter.project_assets import DATA_VERSION, project_specs
from headwater.assets.adapter.resource import ProjectResource
from headwater.assets.adapter.specs import StepSpecs
from headwater.assets.graph import graph_for, graph_of
from headwater.errors import InputError
from headwater.orchestration.automation import MAIN_JOB, Automation
from headwater.orchestration.erasure.job import erase_job
from headwater.orchestration.mirror import observations
from headwater.orchestration.views import statuses_of
from headwater.settings.loading import settings_or_defaults
from headwater.steps.contract import Context, open_context

# Steps share one process: each new one would spend many seconds on imports.
_EXECUTOR = dg.in_process_executor

warnings.filterwarnings("ignore", ".*(observable_source_asset|ObserveResult)", dg.BetaWarning)


def build_definitions(
    folder: Path,
    run: Context | None = None,
    prefix: str | None = None,
    upstream: Sequence[Any] = (),
) -> dg.Definitions:
    """Return a deployment's definitions or, given a command's context, those for its one `run`."""
    if prefix is not None and not (prefix.isascii() and prefix.isidentifier()):
        raise InputError("A prefix has only letters, digits and _, and starts with no digit.")
    settings, names = run.settings if run else settings_or_defaults(folder), Names(prefix)
    graph = graph_of(run) if run else graph_for(settings)
    steps = {name: StepSpecs(step, names, upstream, run is None) for name, step in graph.items()}
    assets = [build_asset(specs, names) for specs in steps.values()]
    retrain = dg.define_asset_job(
        names.of(MAIN_JOB),
        description="Bring every asset up to date, from the sources to the registry.",
        selection=assets,
        executor_def=_EXECUTOR,
    )
    project = ProjectResource(folder=str(folder), prefix=prefix)
    erase = erase_job(project, steps)
    automation = Automation(folder, names, steps, retrain, erase)
    return dg.Definitions(
        assets=[*assets, _project_assets(folder, names)],
        jobs=[retrain, erase],
        schedules=automation.schedules(settings.schedule),
        sensors=automation.sensors(),
        resources={names.resource: project},
    )


def _project_assets(folder: Path, names: Names) -> dg.AssetsDefinition:
    def observe_project() -> Iterator[dg.ObserveResult]:
        context = open_context(folder)
        for seen in observations(context, statuses_of(context), names):
            version = dg.DataVersion((seen.tags or {})[DATA_VERSION])
            yield dg.ObserveResult(seen.asset_key, seen.metadata, data_version=version)

    name, specs = names.of("observe_project"), project_specs(names)
    assets: dg.AssetsDefinition = dg.multi_observable_source_asset(name=name, specs=specs)(
        observe_project
    )
    return assets


@dg.definitions
def defs() -> dg.Definitions:
    folder = Path(os.environ.get("HEADWATER_PROJECT", ".")).resolve()
    return dg.Definitions.merge(build_definitions(folder), dg.Definitions(executor=_EXECUTOR))
