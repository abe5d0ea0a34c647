"""MLflow's client, bound to one project. Import this module late, since MLflow loads slowly."""

import logging
from collections.abc import Iterable
from pathlib import Path

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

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
        self._files_of(run_id).log_artifact(local_path, artifact_path)

    def log_artifacts(self, run_id: str, local_dir: str, artifact_path: str | None = None) -> None:
        files = (path for path in Path(local_dir).rglob("*") if path.is_file())
        self._record(run_id, artifact_path, (path.relative_to(local_dir) for path in files))
        self._files_of(run_id).log_artifacts(local_dir, artifact_path)

    def _record(self, run_id: str, folder: str | None, files: Iterable[str | Path]) -> None:
        paths = [Path(run_id, "artifacts", folder or "", file).as_posix() for file in files]
        self._workspace.record_artifacts(paths)

    def _files_of(self, run_id: str) -> ArtifactRepository:
        """Look up where a run's files go. MLflow would remember that from before a move."""
        return get_artifact_repository(self.get_run(run_id).info.artifact_uri)
