"""The files of MLflow's runs. MLflow itself deletes none of them."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headwater.store import size_of


@dataclass(frozen=True)
class Artifact:
    run_id: str
    name: str
    is_folder: bool = field(default=True, compare=False)

    @classmethod
    def of(cls, model_version: Any) -> "Artifact":
        *_, run_id, _, name = f"//{model_version.source}".rstrip("/").split("/")
        return cls(run_id, name)

    def __str__(self) -> str:
        return f"{self.run_id}/artifacts/{self.name}"


class Artifacts:
    def __init__(self, root: Path) -> None:
        self.root, self.uri = root, root.as_uri()

    def of_run(self, run_id: str) -> list[Artifact]:
        paths = (self.root / run_id / "artifacts").glob("*")
        return [Artifact(run_id, path.name, path.is_dir()) for path in paths]

    def place(self, artifact: Artifact) -> str:
        return str(self.root / str(artifact))

    def size(self, artifacts: Iterable[Artifact]) -> int:
        return size_of(self.root / str(own) for own in artifacts)

    def delete(self, artifact: Artifact) -> None:
        path = self.root / str(artifact)
        shutil.rmtree(path) if artifact.is_folder else path.unlink()
