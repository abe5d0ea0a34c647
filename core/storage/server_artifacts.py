"""The files of a project's runs on a team's MLflow server, reached as MLflow's client does."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from headwater.errors import HeadwaterError
from headwater.storage.artifacts import Artifact, Artifacts


class ServerArtifacts(Artifacts):
    def __init__(self, server: str, locations: Mapping[str, str]) -> None:
        """Cover the runs in `locations`, which maps their ids to their artifact URIs."""
        self._server, self._locations = server, locations

    def of_run(self, run_id: str) -> list[Artifact]:
        return [Artifact(run_id, file.path, file.is_dir) for file in self._list(run_id, None)]

    def run_ids(self) -> list[str]:
        return list(self._locations)

    def at(self, location: str) -> Artifact | None:
        for run_id, root in self._locations.items():
            if location.startswith(f"{root}/"):
                return Artifact(run_id, location.removeprefix(f"{root}/").partition("/")[0])
        return None

    def read(self, folder: Artifact, file: str) -> bytes | None:
        path = f"{folder.name}/{file}"
        if not any(listed.path == path for listed in self._list(folder.run_id, folder.name)):
            return None
        with tempfile.TemporaryDirectory() as target:
            return Path(self._of(folder.run_id).download_artifacts(path, target)).read_bytes()

    def place(self, artifact: Artifact) -> str:
        return f"{artifact.name} of the run {artifact.run_id} on {self._server}"

    def size(self, artifacts: Iterable[Artifact]) -> int:
        return 0  # it frees nothing on this machine

    def delete(self, artifact: Artifact) -> None:
        """Delete an artifact, and look again: some stores report success and keep the files."""
        self._of(artifact.run_id).delete_artifacts(artifact.name)
        if artifact in self.of_run(artifact.run_id):
            raise HeadwaterError(f"MLflow kept {self.place(artifact)}. Ask its administrator.")

    def _list(self, run_id: str, folder: str | None) -> list[Any]:
        return list(self._of(run_id).list_artifacts(folder)) if run_id in self._locations else []

    def _of(self, run_id: str) -> Any:
        return get_artifact_repository(self._locations[run_id], self._server)
