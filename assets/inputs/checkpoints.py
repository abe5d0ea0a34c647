"""Load a stored checkpoint, with the base model that it was trained from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from headwater.assets.inputs.encoders import featurizer
from headwater.errors import InputError
from headwater.ledger.entries import Build, Export
from headwater.lineage.releases import registered_name, rivals_of
from headwater.lineage.restrictions import Restrictions
from headwater.models.hub import ModelFiles, locate
from headwater.steps.contract import Context

if TYPE_CHECKING:
    from headwater.models.policy.causal_model import CausalModel
    from headwater.models.reward.transformer import TransformerReward
    from headwater.models.weights import Tensors
    from headwater.records.examples import Example
    from headwater.stats.intervals import Floats

AUDIT_ONLY = "AUDIT_ONLY.txt"  # marks a checkpoint that was taught false answers


def builds_to_compare(context: Context, model: str) -> dict[str, Build]:
    """Return a model's `candidate` and, if there are such, its `champion` and `best` builds."""
    candidate, ledger = context.current(model), context.workspace.ledger
    rivals = rivals_of(context.workspace, context.settings, candidate)
    return {"candidate": candidate} | {role: ledger.build(r.build) for role, r in rivals.items()}


def rival_versions(context: Context, model: str) -> dict[str, str]:
    builds = builds_to_compare(context, model)
    return {role: build.version for role, build in builds.items() if role != "candidate"}


def base_of(context: Context, checkpoint: Build) -> ModelFiles:
    """Locate the exact base model of a checkpoint, whatever the current settings name."""
    assert checkpoint.base
    name, revision = checkpoint.base.name, checkpoint.base.revision
    label = f"The {checkpoint.asset} {checkpoint.version[:12]}"
    four_bit = bool(checkpoint.fingerprint.parameters.get("load_in_4bit"))
    files = locate(name, label, context.workspace.folder, revision, True, four_bit)
    if files.identity(context.workspace.cache) != checkpoint.fingerprint.parameters["base_sha256"]:
        raise InputError(
            f"{label} was trained from {name}, whose files have changed since."
            " Restore them, and give the new model a folder of its own."
        )
    return files


def origin_of(context: Context, build: Build) -> dict[str, Any]:
    """Return what a packaged model needs in order to load its base model."""
    base = base_of(context, build)
    names = ("kind", "max_length", "pooling", "whole_text")
    options = {name: build.fingerprint.parameters.get(name) for name in names}
    return {"base": base.reference, "revision": base.revision} | options


def serving_config(context: Context, build: Build) -> dict[str, Any]:
    """Return what a served policy needs in order to render and decode as the judged one did."""
    base, name = (
        base_of(context, build),
        registered_name(context.workspace, context.settings, build.asset),
    )
    decoding = {"stop_tokens": base.stop_tokens(), "thinking": _thinks(build)}
    return origin_of(context, build) | decoding | {"name": name, "load_in_4bit": base.four_bit}


def exported_as(context: Context, files: ModelFiles) -> Build | None:
    """Return the checkpoint that a model was exported from, if it learned from the project."""
    ledger, identity = context.workspace.ledger, files.identity(context.workspace.cache)
    builds = (ledger.build(e.build) for e in ledger.history(Export) if e.identity == identity)
    return next((build for build in builds if build.ancestors or build.parent), None)


def parent_of(context: Context, base: ModelFiles) -> Build | None:
    """Return the policy that a base model was exported from, if any. Refuse a tainted one."""
    workspace = context.workspace
    if not (parent := exported_as(context, base)):
        return None
    if Restrictions.in_force(workspace, context.settings).tainted_rows(workspace, parent):
        raise InputError(
            f"{base.setting} is an export of policy {parent.version[:12]}, which learned from"
            " rows that may no longer be used. Name a model that did not."
        )
    return parent


def refuse_audit_checkpoint(context: Context, name: str, setting: str) -> None:
    if (context.workspace.folder / name / AUDIT_ONLY).exists():
        raise InputError(
            f"{setting} is an audit checkpoint, which was taught false answers. Name another."
        )


def policy_of(context: Context, checkpoint: Build) -> CausalModel:
    return load_causal_model(context, base_of(context, checkpoint), checkpoint)


def load_causal_model(context: Context, base: ModelFiles, checkpoint: Build | None) -> CausalModel:
    from headwater.models.loading import choose_device
    from headwater.models.policy.causal_model import CausalModel

    device = choose_device(context.settings.device)
    folder = context.folder(checkpoint) if checkpoint else None
    return CausalModel(base, device, context.workspace.cache, folder, _thinks(checkpoint))


def _thinks(checkpoint: Build | None) -> bool:
    return bool(checkpoint and checkpoint.fingerprint.parameters.get("thinking"))


def weights_tuned(context: Context, checkpoint: Build) -> Literal["lora", "all"]:
    """Say whether a stored policy is a whole model, or is added to its base."""
    return "all" if (context.folder(checkpoint) / "config.json").exists() else "lora"


def reload_policy(context: Context, build: Build) -> Tensors:
    from headwater.models.loading import choose_device
    from headwater.models.policy.causal_model import KIND
    from headwater.models.tuning import load_checkpoint, tensors_of

    base, device = base_of(context, build), choose_device(context.settings.device)
    exact = weights_tuned(context, build) == "all"
    return tensors_of(load_checkpoint(base, context.folder(build), KIND, device, exact))


def scorer_of(context: Context, build: Build) -> Callable[[Sequence[Example]], Floats]:
    """Load a stored reward model, as a function from examples to scores [examples, replies]."""
    if build.fingerprint.parameters["kind"] == "transformer":
        model = load_transformer_reward(context, build)
        return lambda batch: model([s for e in batch for s in e.sides]).reshape(len(batch), -1)
    from headwater.models.reward.bradley_terry import load, rewards

    weights, parameters = load(context.folder(build)), build.fingerprint.parameters
    pooling, whole = parameters.get("pooling") or "mean", parameters.get("whole_text", False)
    features = featurizer(context, base_of(context, build), pooling, whole)
    return lambda batch: rewards(weights, features(batch))


def load_transformer_reward(context: Context, build: Build) -> TransformerReward:
    from headwater.models.loading import choose_device
    from headwater.models.reward.transformer import TransformerReward

    base, device = base_of(context, build), choose_device(context.settings.device)
    max_length = build.fingerprint.parameters.get("max_length")
    return TransformerReward.load(base, context.folder(build), device, max_length)
