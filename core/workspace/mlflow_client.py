"""MLflow's client, bound to one project. Import this module late, since MLflow loads slowly."""

import logging
from collections.abc import Iterable
from pathlib import Path

from mlflow import MlflowClient
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from headwater.workspace.local import Workspace


class ProjectClient(MlflowClient):  # type: ignore[misc]
    """A client that tells the workspace of each artifact before it uploads it."""

    def __init__(self, workspace: Workspace) -> None:
        logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # its errors come with tracebacks
        workspace.check_mlflow()
        # This sets up a new database. Left to do that itself, the client would paste the working
        # directory's path into SQL unescaped, as the location of the default experiment.
        tracking = SqlAlchemyStore(workspace.mlflow_uri, workspace.artifacts.uri)
        # MLflow pools connections, and a restored backup may have replaced the file under them.
        for store in (tracking, RegistryStore(workspace.mlflow_uri)):
            store.engine.dispose()
        super().__init__(workspace.mlflow_uri, workspace.mlflow_uri)
        self._workspace = workspace

    def log_artifact(self, run_id: str, local_path: str, artifact_path: str | None = None) -> None:
        self._record(run_id, artifact_path, [Path(local_path).name])
        _forget_location(run_id)
        super().log_artifact(run_id, local_path, artifact_path)

    def log_artifacts(self, run_id: str, local_dir: str, artifact_path: str | None = None) -> None:
        files = (path for path in Path(local_dir).rglob("*") if path.is_file())
        self._record(run_id, artifact_path, (path.relative_to(local_dir) for path in files))
        _forget_location(run_id)
        super().log_artifacts(run_id, local_dir, artifact_path)

    def _record(self, run_id: str, folder: str | None, files: Iterable[str | Path]) -> None:
        paths = [Path(run_id, "artifacts", folder or "", file).as_posix() for file in files]
        self._workspace.record_artifacts(paths)


def _forget_location(run_id: str) -> None:
    """Drop MLflow's memory of where a run's files go. A moved or copied project keeps the ids."""
    _artifact_repos_cache.pop(run_id, None)
