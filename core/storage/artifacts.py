"""The files of MLflow's runs. MLflow itself deletes none of them."""

import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from headwater.storage.store import size_of


@dataclass(frozen=True)
class Artifact:
    run_id: str
    name: str
    is_folder: bool = field(default=True, compare=False)

    def __str__(self) -> str:
        return f"{self.run_id}/artifacts/{self.name}"


class Artifacts:
    def __init__(self, root: Path) -> None:
        self.root, self.uri = root, root.as_uri()

    def of_run(self, run_id: str) -> list[Artifact]:
        paths = (self.root / run_id / "artifacts").glob("*")
        return [Artifact(run_id, path.name, path.is_dir()) for path in paths]

    def run_ids(self) -> list[str]:
        """List the runs that have files in the project's folder."""
        return [path.name for path in self.root.glob("*/")]

    def at(self, location: str) -> Artifact | None:
        """Return the artifact that a path or URI leads into, if it is one of the project's."""
        # A read-only copy's database still has the path that the project was copied from.
        root = re.escape(unquote(self.uri.removeprefix("file://")))
        pattern = rf"(?:{root}|.*/\.headwater/artifacts)/(\w+)/artifacts/([^/]+)"
        match = re.match(pattern, unquote(location.removeprefix("file://")))
        return Artifact(match[1], match[2]) if match else None

    def read(self, folder: Artifact, file: str) -> bytes | None:
        path = self.root / str(folder) / file
        return path.read_bytes() if path.is_file() else None

    def place(self, artifact: Artifact) -> str:
        return str(self.root / str(artifact))

    def size(self, artifacts: Iterable[Artifact]) -> int:
        return size_of(self.root / str(artifact) for artifact in artifacts)

    def delete(self, artifact: Artifact) -> None:
        path = self.root / str(artifact)
        shutil.rmtree(path) if artifact.is_folder else path.unlink()
