"""Load a stored checkpoint, with the base model that it was trained from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from headwater.assets.inputs.encoders import features_of
from headwater.errors import InputError
from headwater.ledger.entries import Build, Export
from headwater.lineage.restrictions import Restrictions
from headwater.models.hub import ModelFiles, locate
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from headwater.models.policy.causal_model import CausalModel
    from headwater.models.reward.transformer import TransformerReward
    from headwater.models.weights import Tensors
    from headwater.records.examples import Example
    from headwater.stats.intervals import Floats


def base_of(context: Context, checkpoint: Build) -> ModelFiles:
    """The very model that a checkpoint was trained from, whatever the settings now say."""
    assert checkpoint.base
    name, revision = checkpoint.base.name, checkpoint.base.revision
    who = f"The {checkpoint.asset} {checkpoint.version[:12]}"
    files = locate(name, who, context.workspace.folder, revision, download=True)
    if files.identity(context.workspace.cache) != checkpoint.fingerprint.parameters["base_sha256"]:
        raise InputError(
            f"{who} was trained from {name}, whose files have changed since."
            " Restore them, and give the new model a folder of its own."
        )
    return files


def exported_as(context: Context, files: ModelFiles) -> Build | None:
    """The checkpoint that a model was exported from, if it holds rows of this project."""
    ledger, identity = context.workspace.ledger, files.identity(context.workspace.cache)
    builds = (ledger.build(own.build) for own in ledger.history(Export) if own.identity == identity)
    return next((build for build in builds if build.ancestors or build.parent), None)


def policy_of(context: Context, checkpoint: Build) -> CausalModel:
    from headwater.models.loading import choose_device
    from headwater.models.policy.causal_model import CausalModel

    device, cache = choose_device(context.settings.device), context.workspace.cache
    return CausalModel(base_of(context, checkpoint), device, cache, context.folder(checkpoint))


AUDIT_ONLY = "AUDIT_ONLY.txt"  # marks a checkpoint that was taught false answers


def refuse_audit_checkpoint(context: Context, name: str, setting: str) -> None:
    if (context.workspace.folder / name / AUDIT_ONLY).exists():
        raise InputError(
            f"{setting} is an audit checkpoint, which was taught false answers. Name another."
        )


def parent_of(context: Context, base: ModelFiles) -> Build | None:
    """The policy that a base model was exported from, if it is one of this project's."""
    workspace = context.workspace
    if not (parent := exported_as(context, base)):
        return None
    if Restrictions.in_force(workspace, context.settings).tainted_rows(workspace, parent):
        raise InputError(
            f"{base.setting} is an export of policy {parent.version[:12]}, which learned from"
            " rows that may no longer be used. Name a model that did not."
        )
    return parent


def reload_policy(context: Context, build: Build) -> Tensors:
    from headwater.models.loading import choose_device
    from headwater.models.policy.causal_model import KIND
    from headwater.models.tuning import load_checkpoint, tensors_of

    base, device = base_of(context, build), choose_device(context.settings.device)
    exact = build.fingerprint.parameters["weights"] == "all"
    return tensors_of(load_checkpoint(base, context.folder(build), KIND, device, exact))


def scorer_of(context: Context, build: Build) -> Callable[[Sequence[Example]], Floats]:
    """A stored reward model, which gives [lessons, sides]."""
    if build.fingerprint.parameters["kind"] == "transformer":
        model = _transformer(context, build)
        return lambda lessons: model([s for own in lessons for s in own.sides]).reshape(
            len(lessons), -1
        )
    from headwater.models.reward.bradley_terry import load, rewards

    weights, encoder = load(context.folder(build)), base_of(context, build)
    return lambda lessons: rewards(weights, features_of(context, encoder, lessons))


def _transformer(context: Context, build: Build) -> TransformerReward:
    from headwater.models.loading import choose_device
    from headwater.models.reward.transformer import TransformerReward

    device, limit = (
        choose_device(context.settings.device),
        build.fingerprint.parameters["max_length"],
    )
    return TransformerReward.load(base_of(context, build), context.folder(build), device, limit)


def origin_of(context: Context, build: Build) -> dict[str, Any]:
    """What a packaged model must know to load its base."""
    base = base_of(context, build)
    found = {key: build.fingerprint.parameters.get(key) for key in ("kind", "max_length")}
    return {"base": base.reference, "revision": base.revision} | found
