"""Find and open the sentence encoder that a table of the settings names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from headwater.assets.inputs.files import model_digest
from headwater.models.hub import ModelFiles, NotDownloadedError, locate
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from headwater.models.embedding import Embedder
    from headwater.records.examples import Example
    from headwater.stats.intervals import Floats


def encoder_setting(context: Context, table: str | None) -> tuple[str, str]:
    """Return the table's encoder, or else the reward model's, and the setting that names it."""
    tables: dict[str, Any] = dict(context.settings) | context.settings.methods
    table = table if table and tables[table].encoder else "reward_model"
    return tables[table].encoder, f"{table}.encoder"


def encoder_files(context: Context, table: str | None = None, download: bool = False) -> ModelFiles:
    return locate(*encoder_setting(context, table), context.workspace.folder, download=download)


def encoder_parameters(context: Context, table: str | None = None) -> dict[str, Any]:
    sha256 = model_digest(context, *encoder_setting(context, table))
    shared = context.settings.model_dump(include={"seed", "device"})
    return {"encoder_sha256": sha256} | shared | pooling_parameter(context, table)


def pooling_parameter(context: Context, table: str | None = None) -> dict[str, Any]:
    """Return the encoder's pooling as a step's parameter. Without one, it is the mean."""
    with suppress(NotDownloadedError):
        if (pooling := encoder_files(context, table).pooling()) != "mean":
            return {"pooling": pooling}
    return {}


def load_embedder(
    context: Context, encoder: ModelFiles, pooling: str | None = None, whole: bool = False
) -> Embedder:
    from headwater.models.embedding import Embedder
    from headwater.models.loading import choose_device

    device = choose_device(context.settings.device)
    return Embedder(encoder, device, context.workspace.cache, pooling, whole)


def embedder_for(context: Context, table: str) -> Embedder:
    return load_embedder(context, encoder_files(context, table, download=True))


def featurizer(
    context: Context, encoder: ModelFiles, pooling: str | None = None, whole: bool = True
) -> Callable[[Sequence[Example]], Floats]:
    """Return a function to the linear reward model's inputs, as [examples, replies, features]."""
    from headwater.models.reward.features import features

    return partial(features, embed=load_embedder(context, encoder, pooling, whole))
