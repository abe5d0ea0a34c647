"""Take tainted weights out of MLflow. Deleting a version there leaves its files downloadable."""

from typing import Any

from headwater.artifacts import Artifact
from headwater.audit.erasure.survey import Survey
from headwater.steps.contract import Context
from headwater.tracking import pages


def tainted_versions(context: Context, found: Survey) -> list[Any]:
    """Under any name, since a copy of a version keeps its tags."""
    tainted = {b.version for b in found.tainted} - {b.version for b in found.clean}
    return [
        v for v in context.tracker.model_versions() if v.tags.get("headwater.version") in tainted
    ]


def tainted_artifacts(context: Context, found: Survey) -> list[Artifact]:
    """The files of tainted versions, and those of every step's run that is not known to be clean.

    One run registers several models, so a clean version's files may lie beside a tainted one's.
    """
    doomed = {(version.name, version.version) for version in tainted_versions(context, found)}
    versions = context.tracker.model_versions()
    sound = {Artifact.of(v) for v in versions if (v.name, v.version) not in doomed}
    registered = set(map(Artifact.of, versions))
    clean = {build.mlflow_run_id for build in found.clean}
    ours = {run.info.run_id for run in _runs(context)}
    return [
        own
        for run_id in ours
        for own in context.workspace.artifacts.of_run(run_id)
        if own not in sound and (run_id not in clean or own in registered)
    ]


def purge_registry(context: Context, found: Survey) -> None:
    """The files go first. Were the versions to, a resumed erasure would not know of them."""
    client = context.tracker.client
    for artifact in tainted_artifacts(context, found):
        context.workspace.artifacts.delete(artifact)
    with context.workspace.registry_locked():
        for version in tainted_versions(context, found):
            client.delete_model_version(version.name, version.version)
    tainted = {build.mlflow_run_id for build in found.tainted}
    for run in _runs(context):
        is_new = "headwater.purged" not in run.data.tags and run.info.lifecycle_stage == "active"
        if is_new and run.info.run_id in tainted:
            client.set_tag(run.info.run_id, "headwater.purged", "true")


def _runs(context: Context) -> list[Any]:
    from mlflow.entities import ViewType

    client, everything = context.tracker.client, ViewType.ALL
    experiments = [e.experiment_id for e in pages(client.search_experiments, everything)]
    return list(
        pages(client.search_runs, experiments, "tags.`headwater.asset` like '%'", everything)
    )
