"""Look up a model's registered versions, the data behind it and its held-out metrics."""

from headwater.audit import Json
from headwater.ledger.entries import Build, Release
from headwater.lineage.releases import may_not_serve, releases_of
from headwater.lineage.restrictions import as_trained
from headwater.steps.contract import Context


def describe_version(build: Build) -> Json:
    return {"asset": build.asset, "version": build.version, "built": f"{build.at:%Y-%m-%d}"}


def data_versions(context: Context, checkpoint: Build) -> dict[str, str]:
    """Return the version of each data asset that a model was trained on."""
    numbers = as_trained(context.workspace, checkpoint).ancestors.values()
    builds = map(context.workspace.ledger.build, numbers)
    return {build.asset: build.version for build in builds if build.namespace == "rows"}


def latest_releases(context: Context) -> dict[str, Release]:
    """Return the latest release under each registered name."""
    return {r.candidate.name: r for r in reversed(list(context.workspace.ledger.history(Release)))}


def evaluation_of(context: Context, checkpoint: Build) -> dict[str, float]:
    """Return a model's metrics from the last evaluation that had it as the candidate."""
    for build in context.workspace.ledger.history(Build, "evaluation"):
        if build.fingerprint.inputs.get(checkpoint.asset) == checkpoint.version:
            prefix = f"{checkpoint.asset}."
            names = (name for name in build.metrics if name.startswith(prefix))
            return {name.removeprefix(prefix): build.metrics[name] for name in names}
    return {}


def registered_versions(context: Context, asset: str) -> list[Json]:
    """List the metrics of each of a model's registry versions that is stored and may serve."""
    workspace, settings = context.workspace, context.settings
    candidates = (release.candidate for release in releases_of(workspace, settings, asset))
    versions = []
    for number, model in sorted({c.registry_version: c for c in candidates}.items()):
        is_stored = workspace.store.has("weights", model.version)
        if is_stored and not may_not_serve(workspace, settings, model):
            build = workspace.ledger.build(model.build)
            metrics = build.metrics | evaluation_of(context, build)
            versions.append({"version": f"{model.name}/{number}"} | metrics)
    return versions
