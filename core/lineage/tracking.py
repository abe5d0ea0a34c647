"""MLflow: a run for every computed step, and the model registry.

Everything goes through a client bound to the project, never through MLflow's global state.
"""

import json
import os
import posixpath
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from headwater import __version__
from headwater.hashing import digest
from headwater.ledger.entries import Build, CheckResult, Fingerprint
from headwater.storage.artifacts import Artifacts
from headwater.workspace.local import Workspace

MODEL_CARD = "MODEL_CARD.md"
Packager = Callable[[Path], str]  # writes a model in MLflow's format, and returns its description

_MAX_NAME, _MAX_DESCRIPTION, _MAX_PARAMETER = 250, 4500, 6000  # characters, within MLflow's limits
_NOT_IN_A_NAME = re.compile(r"[^\w.\- :/]")
# Without these, MLflow opens on its pages for traces, which show no runs and no registry.
EXPERIMENT_KIND = {"mlflow.experimentKind": "custom_model_development"}
_FOR_TRAINING = "?workflowType=machine_learning"


class Tracker:
    """The project's own MLflow database. `ServerTracker` uses a team's server instead."""

    server: str | None = None
    _tags: Mapping[str, str] = {}  # on what it creates

    def __init__(self, workspace: Workspace, experiment: str) -> None:
        self._workspace, self._name = workspace, experiment
        self.uri = workspace.mlflow_uri

    @cached_property
    def client(self) -> Any:
        from headwater.workspace.mlflow_client import ProjectClient

        return ProjectClient(self._workspace)

    def artifacts(self) -> Artifacts:
        """Return the files of the runs that exist now."""
        return self._workspace.artifacts

    def require_names(self, models: Iterable[str]) -> None:
        """Raise if somebody else has the experiment's name or one of these. Here nobody can."""

    def may_change(self, version: Any) -> bool:
        """Say whether a registry version is the project's to tag and delete."""
        return True

    def _create_experiment(self) -> str:
        location = self._workspace.artifacts.uri
        return str(self.client.create_experiment(self._name, location, EXPERIMENT_KIND))

    @cached_property
    def _experiment(self) -> str:
        self.require_names([])
        experiment = self.client.get_experiment_by_name(self._name)
        if experiment is None:
            return self._create_experiment()
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        for name, kind in EXPERIMENT_KIND.items() - experiment.tags.items():
            self.client.set_experiment_tag(experiment.experiment_id, name, kind)
        # Steps hold the project's lock, so one that still seems to be running was killed.
        unfinished = "status = 'RUNNING' and tags.`headwater.asset` like '%'"
        for run in self.client.search_runs([experiment.experiment_id], unfinished):
            self.client.set_terminated(run.info.run_id, "KILLED")
        return str(experiment.experiment_id)

    @contextmanager
    def run(self, asset: str, fingerprint: Fingerprint, inputs: Sequence[Build]) -> Iterator[str]:
        """Open an MLflow run for one computation of a step, and yield its id."""
        from mlflow.entities import Param

        tags = {"headwater.asset": asset} | _lineage_tags(fingerprint)
        run_id = self.client.create_run(self._experiment, run_name=asset, tags=tags).info.run_id
        status = "FAILED"
        try:
            params = [Param(*pair) for pair in dict(_flatten(fingerprint.parameters)).items()]
            self.client.log_batch(run_id, params=params)
            self.log_inputs(run_id, [(build.asset, build.version) for build in inputs])
            yield run_id
            status = "FINISHED"
        finally:
            self.client.set_terminated(run_id, status)

    def log_inputs(self, run_id: str, versions: Iterable[tuple[str, str]]) -> None:
        """Record the name and the SHA-256 of each data set that a run read."""
        from mlflow.entities import Dataset, DatasetInput, InputTag

        inputs = []
        for name, version in versions:
            # MLflow's digest field is too short for a SHA-256, so the whole hash is a tag as well.
            source = json.dumps({"tags": {"sha256": version}})
            dataset = Dataset(mlflow_name(name), version[:32], "code", source)
            inputs.append(DatasetInput(dataset, [InputTag("sha256", version)]))
        if inputs:
            self.client.log_inputs(run_id, inputs)

    def log_metrics(self, run_id: str, metrics: Mapping[str, float], step: int = 0) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        batch = [Metric(mlflow_name(name), value, now, step) for name, value in metrics.items()]
        self.client.log_batch(run_id, batch)

    def log_result(self, run_id: str, version: str, metrics: Mapping[str, float]) -> None:
        self.client.set_tag(run_id, "headwater.version", version)
        self.log_metrics(run_id, metrics)

    def link_report(self, run_id: str, report: Path) -> None:
        note = f"The artifact {report.name} quotes no rows. The whole report is `{report}`."
        self.client.set_tag(run_id, "mlflow.note.content", note)
        self.client.set_tag(run_id, "headwater.report", report.as_uri())

    def log_check_results(self, run_id: str, results: Sequence[CheckResult]) -> None:
        """Tag a run with its checks' results, unless the run has been deleted from MLflow."""
        from mlflow.entities import RunTag

        passed = {mlflow_name(f"check.{result.check}"): result.passed for result in results}
        tags = [RunTag(name, "passed" if passed[name] else "failed") for name in passed]
        if self._is_active(run_id):
            self.client.log_batch(run_id, tags=tags)

    def _is_active(self, run_id: str) -> bool:
        with _ignoring_deleted():
            return bool(self.client.get_run(run_id).info.lifecycle_stage == "active")
        return False

    def note_deletion(self, run_id: str, cause: str) -> None:
        """Leave word in a run of what deleted its files, where their links now lead."""
        if self._is_active(run_id):
            note = f"This run's files were deleted by {cause}."
            self.client.set_tag(run_id, "mlflow.note.content", note)
            with self._workspace.store.scratch() as folder:
                (file := folder / f"deleted-by-{cause.replace(' ', '-')}.txt").write_text(note)
                self.client.log_artifact(run_id, str(file))

    def address(self, page: str) -> str:
        """Return the URL of a page of MLflow's interface, such as `models`."""
        local = os.environ.get("HEADWATER_MLFLOW_URL") or self._workspace.address_of("mlflow")
        return f"{(self.server or local).rstrip('/')}/#/{page}{_FOR_TRAINING}"

    def address_of(self, run_id: str, page: str = "") -> str | None:
        """Return the URL of a run, or of a page within it, or None if it was deleted for good."""
        experiment = self._experiment_of(run_id)
        return experiment and self.address(f"experiments/{experiment}/runs/{run_id}{page}")

    def _experiment_of(self, run_id: str) -> str | None:
        return self._workspace.experiment_of(run_id)

    def register(
        self, name: str, checkpoint: Build, run_id: str, package: Packager, packaging_version: int
    ) -> str:
        """Return the registry version that holds a checkpoint, creating it if there is none.

        Its source is the run that trained it or, if that is gone or has a package, `run_id`.
        """
        self.require_names([name])
        if not self.client.search_registered_models(f"name = '{name}'"):
            self.client.create_registered_model(name, self._tags)
        query = f"name = '{name}' and tags.`headwater.version` = '{checkpoint.version}'"
        existing = [
            int(version.version)
            for version in self.client.search_model_versions(query)
            if version.tags.get("headwater.packaging", "1") == str(packaging_version)
            and self.may_change(version)
        ]
        if existing:
            return str(min(existing))  # any others are copies
        training_run = checkpoint.mlflow_run_id
        if self._is_active(training_run) and not self._has_package(training_run, name):
            run_id = training_run
        with self._workspace.store.scratch() as folder:
            description = package(folder / "model")[:_MAX_DESCRIPTION]
            self.client.log_artifacts(run_id, str(folder / "model"), name)
        tags = {
            "headwater.version": checkpoint.version,
            "headwater.packaging": str(packaging_version),
            "headwater.training_run": checkpoint.mlflow_run_id,
            **self._tags,
        } | _lineage_tags(checkpoint.fingerprint)
        source = f"{self.client.get_run(run_id).info.artifact_uri}/{name}"
        create = self.client.create_model_version
        return str(create(name, source, run_id, tags, description=description).version)

    def _has_package(self, run_id: str, name: str) -> bool:
        return bool(self.client.search_model_versions(f"name = '{name}' and run_id = '{run_id}'"))

    def model_versions(self) -> list[Any]:
        return all_pages(self.client.search_model_versions)

    def aliases(self, name: str) -> dict[str, str]:
        """Map each alias of a registered model to its version, whoever set it."""
        models = self.client.search_registered_models(f"name = '{name}'")
        return {alias: str(number) for model in models for alias, number in model.aliases.items()}

    def set_alias(self, name: str, alias: str, registry_version: str | None) -> None:
        if registry_version is None:
            with _ignoring_deleted():
                self.client.delete_registered_model_alias(name, alias)
        else:
            self.client.set_registered_model_alias(name, alias, registry_version)


def all_pages(search: Callable[..., Any], *arguments: Any, **options: Any) -> list[Any]:
    page = search(*arguments, **options)
    found = list(page)
    while page.token:
        found += (page := search(*arguments, **options, page_token=page.token))
    return found


def mlflow_name(name: str) -> str:
    """Return a name that MLflow takes for a metric, a tag, a parameter or a dataset.

    One that it would refuse has its odd characters replaced and gets a hash of the original, so
    that "C++" and "C##" stay apart.
    """
    is_plain_path = posixpath.normpath(name) == name != "." and not name.startswith(("..", "/"))
    if is_plain_path and len(name) <= _MAX_NAME and not _NOT_IN_A_NAME.search(name):
        return name
    readable = _NOT_IN_A_NAME.sub("_", name).replace("/", "_").lstrip(".")
    suffix = f"-{digest(name)[:12]}"
    return readable[: _MAX_NAME - len(suffix)] + suffix


def _lineage_tags(fingerprint: Fingerprint) -> dict[str, str]:
    inputs = fingerprint.inputs.items()
    tags = {mlflow_name(f"headwater.input.{asset}"): version for asset, version in inputs}
    return tags | {"headwater.code_version": fingerprint.code, "headwater.release": __version__}


@contextmanager
def _ignoring_deleted() -> Iterator[None]:
    """Skip the rest of the block if MLflow no longer knows the run or the model that it names."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            text = value if isinstance(value, str) else json.dumps(value)
            yield mlflow_name(prefix + name), text[:_MAX_PARAMETER]
