"""Take tainted weights out of MLflow. Deleting a version there leaves its files downloadable."""

from contextlib import suppress

from headwater.audit.erasure.survey import Survey
from headwater.audit.inventory import Inventory, RegistryVersion
from headwater.errors import HeadwaterError
from headwater.steps.contract import Context
from headwater.storage.artifacts import Artifact


def tainted_versions(inventory: Inventory, survey: Survey) -> list[RegistryVersion]:
    """List the versions, under any name, whose weights are not known to be clean."""
    clean = {build.version for build in survey.clean}
    return [v for v in inventory.versions if v.weights and v.weights not in clean]


def tainted_artifacts(inventory: Inventory, survey: Survey) -> list[Artifact]:
    """List the models and the reports that are not known to be clean."""
    clean_weights = {build.version for build in survey.clean}
    clean_runs = {build.mlflow_run_id for build in survey.clean}
    return [
        *(folder for folder, weights in inventory.models.items() if weights not in clean_weights),
        *(report for report in inventory.reports if report.run_id not in clean_runs),
    ]


def purge_registry(context: Context, inventory: Inventory, survey: Survey) -> None:
    """Delete tainted versions, and only then their files, which a resumed erasure reads.

    A team's server may refuse. The search that follows finds what it kept, for the receipt.
    """
    from mlflow.exceptions import MlflowException
    from requests import HTTPError

    client, server = inventory.tracker.client, inventory.tracker.server
    refusals = (MlflowException, HTTPError, HeadwaterError) if server else ()
    with context.workspace.registry_locked():
        for version in tainted_versions(inventory, survey):
            with suppress(*refusals):
                client.delete_model_version(version.name, version.number)
    for artifact in tainted_artifacts(inventory, survey):
        with suppress(*refusals):
            inventory.artifacts.delete(artifact)
            if artifact.run_id in inventory.run_ids:
                inventory.tracker.note_deletion(artifact.run_id, "an erasure")
    for build in survey.tainted:
        with suppress(MlflowException):  # the run may have been deleted
            if "headwater.purged" not in client.get_run(build.mlflow_run_id).data.tags:
                client.set_tag(build.mlflow_run_id, "headwater.purged", "true")


def tainted_leftovers(inventory: Inventory, survey: Survey) -> list[str]:
    """Name each registry version and artifact that is known to be tainted."""
    tainted = {name for build in survey.tainted for name in (build.version, build.mlflow_run_id)}
    versions = (v for v in tainted_versions(inventory, survey) if v.weights in tainted)
    return [version_label(version.name, version.number) for version in versions] + [
        inventory.artifacts.place(artifact)
        for artifact in tainted_artifacts(inventory, survey)
        if (inventory.models.get(artifact) or artifact.run_id) in tainted
    ]


def version_label(name: str, number: str) -> str:
    return f"{name} version {number}"
