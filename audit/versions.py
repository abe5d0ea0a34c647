"""A model's registered versions, as a table of their held-out metrics."""

from typing import Any

from headwater.errors import InputError
from headwater.ledger.entries import Build
from headwater.lineage.releases import may_not_serve, model_specs, releases_of
from headwater.steps.contract import Context


def evaluation_of(context: Context, checkpoint: Build) -> dict[str, float]:
    """A model's metrics in the last evaluation that had it as the candidate."""
    for build in context.workspace.ledger.history(Build, "evaluation"):
        if build.fingerprint.inputs.get(checkpoint.asset) == checkpoint.version:
            prefix = f"{checkpoint.asset}."
            own = (item for item in build.metrics.items() if item[0].startswith(prefix))
            return {name.removeprefix(prefix): value for name, value in own}
    return {}


def registered_versions(context: Context, asset: str) -> list[dict[str, Any]]:
    """Those that are stored, and may serve."""
    workspace, settings = context.workspace, context.settings
    if asset not in model_specs(context.workspace):
        raise InputError(
            f"The registry has no {asset}. Its models are {', '.join(model_specs(context.workspace))}."
        )
    known = {
        own.candidate.registry_version: own.candidate
        for own in releases_of(workspace, settings, asset)
    }
    return [
        {"version": f"{own.name}/{number}"} | build.metrics | evaluation_of(context, build)
        for number, own in sorted(known.items())
        if workspace.store.has("weights", own.version)
        and not may_not_serve(workspace, settings, own)
        for build in [workspace.ledger.build(own.build)]
    ]
