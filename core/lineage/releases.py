"""Find each model's champion. The ledger decides, and the registry's aliases follow it."""

from collections.abc import Iterable, Sequence
from typing import Any

from headwater.ledger.entries import BY_HAND, Build, ModelSpec, Registered, Release, Request
from headwater.lineage.restrictions import Restrictions, is_approximate
from headwater.settings.schema import Settings
from headwater.workspace.local import Workspace


def model_specs(workspace: Workspace) -> dict[str, ModelSpec]:
    """Return each asset that has built a model for the registry, even if its method is now gone."""
    assets = ["reward_model", "policy", *workspace.ledger.assets()]
    builds = (workspace.ledger.latest(Build, asset) for asset in assets)
    return {build.asset: build.model for build in builds if build and build.model}


def registered_name(workspace: Workspace, settings: Settings, asset: str) -> str:
    build = workspace.ledger.latest(Build, asset)
    return f"{settings.name}-{build.model.suffix if build and build.model else asset}"


def releases_of(workspace: Workspace, settings: Settings, asset: str) -> list[Release]:
    """List the asset's releases under the project's present name, newest first."""
    name = registered_name(workspace, settings, asset)
    releases = workspace.ledger.history(Release, asset)
    return [release for release in releases if release.candidate.name == name]


def last_release(workspace: Workspace, settings: Settings, asset: str) -> Release | None:
    return next(iter(releases_of(workspace, settings, asset)), None)


def describe_release(release: Release) -> dict[str, Any]:
    return {
        "name": release.candidate.name,
        "candidate": release.candidate.registry_version,
        "champion": release.champion and release.champion.registry_version,
    } | release.model_dump(include={"outcome", "reason", "conditions"})


def displacement_of(
    workspace: Workspace, settings: Settings, asset: str, version: str
) -> Release | None:
    """Return the release that took these weights down by hand, unless they were restored."""
    for release in releases_of(workspace, settings, asset):
        if release.outcome in BY_HAND:
            if release.champion and release.champion.version == version:
                return None
            if release.displaced and release.displaced.version == version:
                return release
    return None


def is_tainted(workspace: Workspace, settings: Settings, model: Registered) -> bool:
    checkpoint = workspace.ledger.build(model.build)
    return Restrictions.in_force(workspace, settings).tainted_rows(workspace, checkpoint) > 0


def may_not_serve(workspace: Workspace, settings: Settings, model: Registered) -> bool:
    if is_tainted(workspace, settings, model):
        return True
    checkpoint = workspace.ledger.build(model.build)
    return not settings.gate.allow_approximate and is_approximate(workspace, checkpoint)


def earlier_champions(workspace: Workspace, settings: Settings, asset: str) -> list[Registered]:
    """List the champions before this one, newest first, without those that were rolled back."""
    releases = releases_of(workspace, settings, asset)
    champions: dict[str, Registered] = {}
    for champion in filter(None, (release.champion for release in releases)):
        champions.setdefault(champion.version, champion)
    if releases and releases[0].champion:
        del champions[releases[0].champion.version]

    def was_rolled_back(version: str) -> bool:
        release = displacement_of(workspace, settings, asset, version)
        return release is not None and release.outcome == "rolled back"

    return [model for model in champions.values() if not was_rolled_back(model.version)]


def fallback_champion(
    workspace: Workspace, settings: Settings, asset: str, pending: Sequence[Request] = ()
) -> Registered | None:
    """Find the newest earlier champion that may serve, even under the `pending` requests."""
    upcoming = Restrictions.of(list(pending))
    for model in earlier_champions(workspace, settings, asset):
        is_stored = workspace.store.has("weights", model.version)
        may_serve = is_stored and not may_not_serve(workspace, settings, model)
        if may_serve and not upcoming.tainted_rows(workspace, workspace.ledger.build(model.build)):
            return model
    return None


def offer_of_rollback(workspace: Workspace, settings: Settings, asset: str) -> str:
    """Return a sentence to add where a model is left without a champion, if a clean one exists."""
    if not (model := fallback_champion(workspace, settings, asset)):
        return ""
    remedy = f"`headwater rollback {asset}` restores it"
    return f" An earlier champion, version {model.registry_version}, is clean: {remedy}."


def baseline_of(workspace: Workspace, settings: Settings, candidate: Build) -> Registered | None:
    """Return the champion to compare a candidate with or, if that is tainted, the last clean one.

    A promoted candidate keeps the baseline that it was judged against, so that promoting a model
    does not make its evaluation stale.
    """
    if not (release := last_release(workspace, settings, candidate.asset)):
        return None
    promoted = release.champion and release.champion.version == candidate.version
    newest = release.predecessor if promoted else release.champion
    models = [newest, *earlier_champions(workspace, settings, candidate.asset)]
    return _first_rival(workspace, settings, candidate, models)


def best_of(workspace: Workspace, settings: Settings, candidate: Build) -> Registered | None:
    """Return the best clean model so far. Choosing a champion by hand starts the record afresh."""
    models = []
    for release in releases_of(workspace, settings, candidate.asset):
        if release.outcome not in BY_HAND:
            models.append(release.best)
        elif release.champion and release.champion.version != candidate.version:
            models.append(release.champion)
            break
    return _first_rival(workspace, settings, candidate, models)


def rivals_of(workspace: Workspace, settings: Settings, candidate: Build) -> dict[str, Registered]:
    """Return the models that a candidate must match: `champion`, and `best` if that is another."""
    if not (champion := baseline_of(workspace, settings, candidate)):
        return {}
    best = best_of(workspace, settings, candidate) or champion
    return {"champion": champion} | ({"best": best} if best.version != champion.version else {})


def _first_rival(
    workspace: Workspace, settings: Settings, candidate: Build, models: Iterable[Registered | None]
) -> Registered | None:
    """Return the first model that is clean, is still stored, and is not the candidate."""
    for model in dict.fromkeys(filter(None, models)):
        if model.version != candidate.version and workspace.store.has("weights", model.version):
            build = workspace.ledger.build(model.build)
            if not (is_approximate(workspace, build) or is_tainted(workspace, settings, model)):
                return model
    return None
