"""What the policies from another trainer have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headwater.assets.base.model import ModelStep
from headwater.assets.inputs.checkpoints import base_of
from headwater.assets.inputs.files import model_digest
from headwater.assets.steps.policy import Policy
from headwater.ledger.entries import Build
from headwater.models.hub import ModelFiles
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from pathlib import Path

    import polars as pl

    from headwater.models.weights import Tensors

# The keys of `[policy]` that decide how a checkpoint is judged and served, whoever trained it.
SERVING_SETTINGS = {"model", "max_length", "thinking", "load_in_4bit"}


class OutsidePolicy(Policy):
    """A chat model that Headwater judges, registers and traces, but did not train."""

    version = 1
    libraries = ()  # Headwater's own have no part in the weights

    def __init__(self) -> None:
        self.checks = ModelStep.checks

    def parameters(self, context: Context) -> dict[str, Any]:
        settings = context.settings
        base = model_digest(context, settings.policy.model, "policy.model")
        serving = settings.policy.model_dump(include=SERVING_SETTINGS)
        return serving | {"seed": settings.seed, "base_sha256": base}

    def reload(self, context: Context, build: Build) -> Tensors:
        return weights_in(context, base_of(context, build), context.folder(build))


def weights_in(context: Context, base: ModelFiles, folder: Path) -> Tensors:
    from headwater.models.importing import loaded_weights
    from headwater.models.loading import choose_device

    return loaded_weights(base, folder, choose_device(context.settings.device))


def count_tokens(tokenizer: Any, rows: pl.DataFrame) -> int:
    """Count the tokens in the rows' messages. How often a trainer read each is not known."""
    turns = (rows[side].explode().drop_nulls() for side in ("prompt", "a", "b"))
    texts = [text for side in turns for text in side.struct.field("content").drop_nulls()]
    return sum(map(len, tokenizer(texts, add_special_tokens=False).input_ids)) if texts else 0
