"""Resolve what a user calls a version: an asset, a hash, or a registry version or alias."""

import re

from headwater.errors import InputError
from headwater.ledger.entries import Build, Registered
from headwater.lineage.releases import model_specs, registered_name, releases_of
from headwater.steps.contract import Context

_REGISTERED = re.compile(r"(?:models:/)?(?:([\w-]+)[@/:])?(champion|candidate|\d{1,7})")
_SHORTEST_HASH = 8


def find_version(context: Context, name: str, models_only: bool = False) -> Build:
    """Return the build that a name such as `raw`, `raw@1a2b3c4d` or `policy@champion` means."""
    ledger = context.workspace.ledger
    if name in model_specs(context.workspace) or (not models_only and ledger.latest(Build, name)):
        return context.current(name)
    if registered := _in_registry(context, name):
        return ledger.build(registered[1].build)
    asset, _, digits = name.rpartition("@")
    for build in ledger.history(Build, asset or None):
        fits = build.namespace == "weights" or not models_only
        if fits and len(digits) >= _SHORTEST_HASH and build.version.startswith(digits):
            return build
    if aliased := _by_mlflow_alias(context, asset, digits):
        return aliased
    policy = registered_name(context.workspace, context.settings, "policy")
    raise InputError(
        f"No {'model' if models_only else 'version'} goes by that name. Give an asset, eight or"
        " more digits of a version from `headwater status`, or a registry version such as"
        f" {policy}@champion or {policy}/1."
    )


def find_registered(context: Context, name: str, versions: bool = True) -> tuple[str, Registered]:
    """Return a model's asset and registry version. A bare model name means its candidate."""
    if candidate := _in_registry(context, f"{name}@candidate"):
        return candidate
    if not versions:
        raise InputError("No registered model goes by that name. Give an asset, such as policy.")
    if registered := _in_registry(context, name):
        return registered
    build = find_version(context, name, models_only=True)
    for release in releases_of(context.workspace, context.settings, build.asset):
        if release.candidate.version == build.version:
            return build.asset, release.candidate
    raise InputError(f"{build.asset} {build.version[:12]} is not registered. Run `headwater run`.")


def _by_mlflow_alias(context: Context, model: str, alias: str) -> Build | None:
    """Resolve an alias that someone set in MLflow, such as `production`."""
    if not (found := _in_registry(context, f"{model}@candidate")):
        return None
    name = found[1].name
    number = context.tracker.aliases(name).get(alias)
    registered = _in_registry(context, f"{name}/{number}")
    return registered and context.workspace.ledger.build(registered[1].build)


def _in_registry(context: Context, name: str) -> tuple[str, Registered] | None:
    if not (match := _REGISTERED.fullmatch(name)):
        return None
    workspace, settings = context.workspace, context.settings
    model, number_or_alias = match[1] or "policy", match[2]
    for asset in model_specs(workspace):
        releases = releases_of(workspace, settings, asset)
        if releases and model in (asset, registered_name(workspace, settings, asset)):
            numbers = {r.candidate.registry_version: r.candidate for r in reversed(releases)}
            aliases = {"candidate": releases[0].candidate, "champion": releases[0].champion}
            if registered := (numbers | aliases).get(number_or_alias):
                return asset, registered
    return None
