"""List the files that Headwater wrote into MLflow, and the registry versions that point to them.

Runs are known from the ledger, and a model by the weights that its card names. MLflow's tags are
not used: anyone can set them, a second registration lacks them, and they are lost with its
database.
"""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from headwater.ledger.entries import Build, Release, Start
from headwater.lineage.releases import model_specs, registered_name
from headwater.lineage.tracking import MODEL_CARD, all_pages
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
    weights: str | None  # the checkpoint's version, if this is one of the project's models
    tags: dict[str, str] = field(compare=False)
    description: str = field(default="", compare=False)


class Inventory:
    """A view of MLflow, in which each listing is read once."""

    def __init__(self, context: Context) -> None:
        self._context, self.tracker = context, context.tracker
        self.artifacts = context.tracker.artifacts()

    @cached_property
    def models(self) -> dict[Artifact, str | None]:
        """Each packaged model's folder, with its weights, or None if it was left unfinished."""
        folders = {file: self._weights_in(file) for file in self._files if file.is_folder}
        return {
            folder: weights
            for folder, weights in folders.items()
            if weights or (folder.name in self._model_names and folder.run_id in self.run_ids)
        }

    @cached_property
    def reports(self) -> list[Artifact]:
        """The files besides models that the steps' runs logged."""
        return [f for f in self._files if f.name in _STEP_FILES and f.run_id in self.run_ids]

    @cached_property
    def versions(self) -> list[RegistryVersion]:
        """Every version in the registry that concerns the project, whoever registered it."""
        return [self._locate(version) for version in self.tracker.model_versions()]

    def weights_of(self, name: str, number: str) -> str | None:
        """Return the checkpoint behind one registry version, if there is such a version."""
        versions = all_pages(self.tracker.client.search_model_versions, f"name = '{name}'")
        return next((self._locate(v).weights for v in versions if str(v.version) == number), None)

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

    @cached_property
    def _files(self) -> list[Artifact]:
        # Other runs may hold a copy of a model, or be ones that a restored ledger has forgotten.
        run_ids = sorted({*self.run_ids, *self.artifacts.run_ids()})
        return [file for run_id in run_ids for file in self.artifacts.of_run(run_id)]

    @cached_property
    def _model_names(self) -> set[str]:
        workspace, settings = self._context.workspace, self._context.settings
        names = {release.candidate.name for release in workspace.ledger.history(Release)}
        return names | {registered_name(workspace, settings, a) for a in model_specs(workspace)}

    def _weights_in(self, folder: Artifact) -> str | None:
        """Return the weights that a folder's card names, if it is one of the project's models."""
        if not (match := _WEIGHTS_ON_CARD.search(self.artifacts.read(folder, MODEL_CARD) or b"")):
            return None
        weights, builds = match[1].decode(), self._context.workspace.ledger.history(Build)
        is_ours = folder.name in self._model_names or any(b.version == weights for b in builds)
        return weights if is_ours else None

    def _locate(self, version: Any) -> RegistryVersion:
        name, number, location = version.name, str(version.version), version.source
        if location.startswith("models:/"):
            location = self.tracker.client.get_model_version_download_uri(name, number)
        if location.startswith("runs:/"):
            run_id, _, path = location.removeprefix("runs:/").partition("/")
            files: Artifact | None = Artifact(run_id, path.partition("/")[0])
        else:
            files = self.artifacts.at(location)
        if not self.tracker.may_change(version):
            return RegistryVersion(name, number, files, None, {})
        weights = self._weights_in(files) if files else None
        if files and not weights and files.run_id in self.run_ids:
            weights = self._released_weights.get((name, number))  # its files are gone
        stored = Path(unquote(location.removeprefix("file://")))
        if stored.parent == self._context.workspace.store.root / "weights":
            weights = stored.name
        return RegistryVersion(
            name, number, files, weights, dict(version.tags), version.description or ""
        )


def inventories(context: Context) -> list[Inventory]:
    """Return a view of the MLflow in use, and of the project's own if a server replaced it."""
    contexts = [context]
    if context.tracker.server and context.workspace.artifacts.run_ids():
        settings = context.settings.model_copy(update={"tracking": None})
        contexts.append(replace(context, settings=settings))
    return list(map(Inventory, contexts))
