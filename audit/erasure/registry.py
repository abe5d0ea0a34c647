"""Take tainted weights out of MLflow. Deleting a version there leaves its files downloadable."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from headwater.audit.erasure.survey import Survey
from headwater.steps.contract import Context


def tainted_versions(context: Context, found: Survey) -> list[Any]:
    """Under any name, since a copy of a version keeps its tags."""
    tainted = {b.version for b in found.tainted} - {b.version for b in found.clean}
    return [v for v in _versions(context) if v.tags.get("headwater.version") in tainted]


def tainted_artifacts(context: Context, found: Survey) -> list[Path]:
    """The files of tainted versions, and those of every step's run that is not known to be clean.

    One run registers several models, so a clean version's files may lie beside a tainted one's.
    """
    doomed = {(version.name, version.version) for version in tainted_versions(context, found)}
    sound = {_folder(v) for v in _versions(context) if (v.name, v.version) not in doomed}
    registered = {_folder(version) for version in _versions(context)}
    clean = {build.mlflow_run_id for build in found.clean}
    ours = {run.info.run_id for run in _runs(context)}
    return [
        path.resolve()
        for run_id in ours
        for path in (context.workspace.home / "artifacts" / run_id / "artifacts").glob("*")
        if path.resolve() not in sound and (run_id not in clean or path.resolve() in registered)
    ]


def purge_registry(context: Context, found: Survey) -> None:
    """The files go first. Were the versions to, a resumed erasure would not know of them."""
    client = context.tracker.client
    for path in tainted_artifacts(context, found):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for version in tainted_versions(context, found):
        client.delete_model_version(version.name, version.version)
    tainted = {build.mlflow_run_id for build in found.tainted}
    for run in _runs(context):
        is_new = "headwater.purged" not in run.data.tags and run.info.lifecycle_stage == "active"
        if is_new and run.info.run_id in tainted:
            client.set_tag(run.info.run_id, "headwater.purged", "true")


def _versions(context: Context) -> list[Any]:
    return list(_pages(context.tracker.client.search_model_versions))


def _runs(context: Context) -> list[Any]:
    from mlflow.entities import ViewType

    client, everything = context.tracker.client, ViewType.ALL
    experiments = [e.experiment_id for e in _pages(client.search_experiments, everything)]
    return list(
        _pages(client.search_runs, experiments, "tags.`headwater.asset` like '%'", everything)
    )


def _pages(search: Any, *arguments: Any) -> Iterator[Any]:
    yield from (page := search(*arguments))
    while page.token:
        yield from (page := search(*arguments, page_token=page.token))


def _folder(version: Any) -> Path:
    return Path(url2pathname(urlsplit(version.source).path)).resolve()
