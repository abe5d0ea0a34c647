"""What the steps that look at labels and data have in common. It imports nothing heavy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from headwater.models.embedding import Embedder
from headwater.models.hub import ModelFiles, NotDownloadedError, locate
from headwater.models.loading import choose_device
from headwater.settings.labels import Approval
from headwater.stats.intervals import Floats
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from headwater.records.examples import Example


def encoder_files(context: Context, table: str | None = None, download: bool = False) -> ModelFiles:
    """The encoder that a table names, or else the reward model's."""
    tables: dict[str, Any] = dict(context.settings) | context.settings.methods
    own = table and tables[table].encoder
    name, setting = (own, table) if own else (context.settings.reward_model.encoder, "reward_model")
    return locate(name, f"{setting}.encoder", context.workspace.folder, download=download)


def encoder_parameters(context: Context, table: str | None = None) -> dict[str, Any]:
    try:
        identity = encoder_files(context, table).identity(context.workspace.cache)
    except NotDownloadedError:
        identity = None
    return {"encoder_sha256": identity} | context.settings.model_dump(include={"seed", "device"})


def approval_parameters(
    context: Context, approvals: Mapping[str, Approval]
) -> dict[str, Any] | None:
    """A description may quote people's words, so lineage gets only its keyed hash."""
    if not (approvals and context.settings.preference_features):
        return None
    return {
        name: own.model_dump(mode="json")
        | {"description": context.workspace.key.hash("settings", own.description)}
        | {"min_match": context.settings.preference_features.min_match}
        for name, own in approvals.items()
    }


def embedder_for(context: Context, table: str) -> Embedder:
    files = encoder_files(context, table, download=True)
    return Embedder(files, choose_device(context.settings.device), context.workspace.cache)


def features_of(context: Context, encoder: ModelFiles, lessons: Sequence[Example]) -> Floats:
    from headwater.models.embedding import Embedder
    from headwater.models.loading import choose_device
    from headwater.models.reward.bradley_terry import features

    embed = Embedder(encoder, choose_device(context.settings.device), context.workspace.cache)
    return features(lessons, embed)
