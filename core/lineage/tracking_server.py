"""A team's own MLflow server, on which Headwater changes only what it created.

The project's experiment and registered models carry a tag, by which it knows them again.
"""

import logging
import os
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from headwater.errors import InputError, explained
from headwater.ledger.entries import Start
from headwater.lineage.releases import model_specs
from headwater.lineage.tracking import EXPERIMENT_KIND, Tracker, all_pages
from headwater.progress import log
from headwater.storage.artifacts import Artifacts
from headwater.workspace.local import Workspace

_OWNER = "headwater.project"
_SIGNING_IN = "Reading from MLflow"  # every use of the server starts with one of two such reads
_RUNS_PER_QUERY = 50  # they go into a URL


class ServerTracker(Tracker):
    server: str

    def __init__(self, workspace: Workspace, experiment: str, server: str) -> None:
        super().__init__(workspace, experiment)
        self.server = self.uri = server

    @cached_property
    def client(self) -> Any:
        # By default it tries for four minutes before it says that the server is down.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        from mlflow import MlflowClient

        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # its errors come with tracebacks
        return MlflowClient(self.server, self.server)

    @explained(_SIGNING_IN)
    def artifacts(self) -> Artifacts:
        from headwater.storage.server_artifacts import ServerArtifacts

        locations = {run.info.run_id: run.info.artifact_uri for run in self._runs("%")}
        return ServerArtifacts(self.server, locations)

    @explained(_SIGNING_IN)
    def require_names(self, models: Iterable[str]) -> None:
        taken = {("experiment", self._name): self.client.get_experiment_by_name(self._name)}
        for name in models:
            found = self.client.search_registered_models(f"name = '{name}'")
            taken["registered model", name] = found[0] if found else None
        for (kind, name), entity in taken.items():
            if entity and entity.tags.get(_OWNER) != self._tags[_OWNER]:
                raise InputError(
                    f"{self.server} has the {kind} {name}, which this project did not create and"
                    " will not change. Give the project another `name` in headwater.toml."
                )

    def _has_run(self, run_id: str) -> bool:
        """Ask the ledger. A server with passwords answers 403 for a run that it never had."""
        starts = self._workspace.ledger.history(Start)
        return any((s.mlflow_run_id, s.tracking_uri) == (run_id, self.server) for s in starts)

    def _is_active(self, run_id: str) -> bool:
        return self._has_run(run_id) and super()._is_active(run_id)

    def _experiment_of(self, run_id: str) -> str | None:
        return self._experiment if self._has_run(run_id) else None

    def model_versions(self) -> list[Any]:
        """List the versions of the project's models, and any others that use its runs' files."""
        assets = ["release", *model_specs(self._workspace)]
        runs = [f"'{run.info.run_id}'" for asset in assets for run in self._runs(asset)]
        batches = (runs[i : i + _RUNS_PER_QUERY] for i in range(0, len(runs), _RUNS_PER_QUERY))
        queries = [f"name = '{name}'" for name in self._model_names()]
        queries += [f"run_id IN ({', '.join(batch)})" for batch in batches]
        found = (
            v for query in queries for v in all_pages(self.client.search_model_versions, query)
        )
        return list({(version.name, version.version): version for version in found}.values())

    def may_change(self, version: Any) -> bool:
        is_copy = version.source.startswith("models:/")  # which has the original's tags
        return version.tags.get(_OWNER) == self._tags[_OWNER] and not is_copy

    def set_alias(self, name: str, alias: str, registry_version: str | None) -> None:
        from mlflow.exceptions import MlflowException

        if name not in self._model_names() or self.aliases(name).get(alias) == registry_version:
            return
        try:
            super().set_alias(name, alias, registry_version)
        except MlflowException:
            if registry_version:
                raise
            log.warning(f"MLflow would not remove the alias {name}@{alias}. Have it removed.")

    @cached_property
    def _tags(self) -> dict[str, str]:  # type: ignore[override]
        return {_OWNER: self._workspace.key.hash("project", None)}

    def _create_experiment(self) -> str:
        return str(self.client.create_experiment(self._name, tags=self._tags | EXPERIMENT_KIND))

    def _model_names(self) -> list[str]:
        models = all_pages(self.client.search_registered_models, filter_string=self._is_ours)
        return [model.name for model in models]

    def _runs(self, asset: str) -> list[Any]:
        """List the runs of the steps that match a pattern, with those that were deleted."""
        from mlflow.entities import ViewType

        search = self.client.search_experiments
        experiments = all_pages(search, ViewType.ALL, filter_string=self._is_ours)
        if not (ids := [experiment.experiment_id for experiment in experiments]):
            return []
        query = f"tags.`headwater.asset` like '{asset}'"
        return all_pages(self.client.search_runs, ids, query, ViewType.ALL)

    @property
    def _is_ours(self) -> str:
        return f"tags.`{_OWNER}` = '{self._tags[_OWNER]}'"
