"""List the files that Headwater wrote into MLflow, and the registry versions that point to them.

Runs are known from the ledger, and a model by the weights that its card names. MLflow's tags are
not used: anyone can set them, a second registration lacks them, and they are lost with its
database.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from headwater.ledger.entries import Build, Release, Start
from headwater.lineage.releases import model_specs, registered_name
from headwater.lineage.tracking import MODEL_CARD
from headwater.steps.contract import Context
from headwater.storage.artifacts import Artifact
from headwater.storage.store import REPORT

_STEP_FILES = (REPORT, "disclosure.json")  # all that steps log, besides models
_WEIGHTS_ON_CARD = re.compile(rb"Weights \(SHA-256\) \| `([\da-f]{64})`")


@dataclass(frozen=True)
class RegistryVersion:
    """A version in MLflow's registry, with the files and the checkpoint behind it."""

    name: str
    number: str
    files: Artifact | None  # None if they lie outside the project's artifacts
    weights: str | None  # the checkpoint's version, if the files are one of Headwater's models
    tags: dict[str, str] = field(compare=False)


class Inventory:
    """A view of MLflow, in which each listing is read once."""

    def __init__(self, context: Context) -> None:
        self._context, self._artifacts = context, context.workspace.artifacts

    @cached_property
    def models(self) -> dict[Artifact, str | None]:
        """Each packaged model's folder, with its weights, or None if it was left unfinished."""
        workspace, settings = self._context.workspace, self._context.settings
        names = {release.candidate.name for release in workspace.ledger.history(Release)}
        names |= {registered_name(workspace, settings, asset) for asset in model_specs(workspace)}
        checkpoints = {build.version for build in workspace.ledger.history(Build)}
        models = {}
        # Other runs may hold a copy of a model, or be ones that a restored ledger has forgotten.
        for run_id in sorted({*self.run_ids, *self._artifacts.run_ids()}):
            for folder in self._artifacts.of_run(run_id):
                weights = self._weights_in(folder) if folder.is_folder else None
                has_model_name = folder.name in names and (weights or run_id in self.run_ids)
                if folder.is_folder and (has_model_name or weights in checkpoints):
                    models[folder] = weights
        return models

    @cached_property
    def reports(self) -> list[Artifact]:
        """The files besides models that the steps' runs logged."""
        files = (file for run_id in sorted(self.run_ids) for file in self._artifacts.of_run(run_id))
        return [file for file in files if file.name in _STEP_FILES]

    @cached_property
    def versions(self) -> list[RegistryVersion]:
        """Every version in the registry, whoever registered it."""
        return [self._locate(version) for version in self._context.tracker.model_versions()]

    @cached_property
    def run_ids(self) -> set[str]:
        """The MLflow runs of steps, finished or not."""
        ledger = self._context.workspace.ledger
        started = {start.mlflow_run_id for start in ledger.history(Start)}
        return started | {build.mlflow_run_id for build in ledger.history(Build)}

    @cached_property
    def _released_weights(self) -> dict[tuple[str, str], str]:
        releases = reversed(list(self._context.workspace.ledger.history(Release)))
        candidates = (release.candidate for release in releases)
        return {(model.name, model.registry_version): model.version for model in candidates}

    def _weights_in(self, folder: Artifact) -> str | None:
        match = _WEIGHTS_ON_CARD.search(self._artifacts.read(folder, MODEL_CARD) or b"")
        return match[1].decode() if match else None

    def _locate(self, version: Any) -> RegistryVersion:
        name, number = version.name, str(version.version)
        location = self._context.tracker.client.get_model_version_download_uri(name, number)
        if location.startswith("runs:/"):
            run_id, _, path = location.removeprefix("runs:/").partition("/")
            files: Artifact | None = Artifact(run_id, path.partition("/")[0])
        else:
            files = self._artifacts.at(location)
        weights = self.models.get(files) if files else None
        if files and files not in self.models and files.run_id in self.run_ids:
            weights = self._released_weights.get((name, number))  # its files are gone
        stored = Path(unquote(location.removeprefix("file://")))
        if stored.parent == self._context.workspace.store.root / "weights":
            weights = stored.name
        return RegistryVersion(name, number, files, weights, dict(version.tags))
