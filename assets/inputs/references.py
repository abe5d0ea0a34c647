"""Refer to a model that a setting names, without loading it until it is opened."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from headwater.assets.inputs.checkpoints import base_of, load_causal_model
from headwater.assets.inputs.files import model_digest
from headwater.ledger.entries import Build
from headwater.models.hub import ModelFiles, locate
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from headwater.models.policy.causal_model import CausalModel

POLICY_ASSETS = ("policy", "unlearned_policy")


@dataclass(frozen=True)
class ModelReference:
    files: ModelFiles
    checkpoint: Build | None = None  # None for the pretrained model itself

    @classmethod
    def of(cls, context: Context, checkpoint: Build) -> ModelReference:
        return cls(base_of(context, checkpoint), checkpoint)

    @classmethod
    def named(cls, context: Context, name: str, setting: str) -> ModelReference:
        """Resolve the name of a policy asset or of a Hugging Face model."""
        if name in POLICY_ASSETS:
            return cls.of(context, context.current(name))
        return cls(locate(name, setting, context.workspace.folder, download=True))

    @property
    def base(self) -> ModelReference | None:
        return ModelReference(self.files) if self.checkpoint else None

    def open(self, context: Context) -> CausalModel:
        return load_causal_model(context, self.files, self.checkpoint)


def identity_of(
    context: Context, name: str | None, setting: str, download: bool = False
) -> str | None:
    """Hash a named model. Return None for an asset, whose version is among the step's inputs."""
    if name is None or name in POLICY_ASSETS:
        return None
    return model_digest(context, name, setting, download)
