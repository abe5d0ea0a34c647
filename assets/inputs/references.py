"""The models and the files that a study names. Nothing heavy is imported until one is opened."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from headwater.assets.inputs.checkpoints import base_of
from headwater.ledger.entries import Build
from headwater.models.hub import ModelFiles, NotDownloadedError, locate
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from headwater.models.policy.causal_model import CausalModel

OWN_MODELS = ("policy", "unlearned_policy")


@dataclass(frozen=True)
class ModelReference:
    files: ModelFiles
    checkpoint: Build | None = None  # unless it is the pretrained model itself

    @classmethod
    def of(cls, context: Context, checkpoint: Build) -> ModelReference:
        return cls(base_of(context, checkpoint), checkpoint)

    @classmethod
    def named(cls, context: Context, name: str, setting: str) -> ModelReference:
        """One of the project's assets, or a Hugging Face model."""
        if name in OWN_MODELS:
            return cls.of(context, context.current(name))
        return cls(locate(name, setting, context.workspace.folder, download=True))

    @property
    def base(self) -> ModelReference | None:
        return ModelReference(self.files) if self.checkpoint else None

    def open(self, context: Context) -> CausalModel:
        from headwater.models.loading import choose_device
        from headwater.models.policy.causal_model import CausalModel

        folder = context.folder(self.checkpoint) if self.checkpoint else None
        device = choose_device(context.settings.device)
        return CausalModel(self.files, device, context.workspace.cache, folder)


def identity_of(
    context: Context, name: str | None, setting: str, download: bool = False
) -> str | None:
    """Of a Hugging Face model. An asset's version is among the step's inputs."""
    if name is None or name in OWN_MODELS:
        return None
    try:
        files = locate(name, setting, context.workspace.folder, download=download)
    except NotDownloadedError:
        return None
    return files.identity(context.workspace.cache)
