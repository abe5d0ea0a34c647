"""Who the champion is. The ledger decides; the registry's aliases follow it."""

from collections.abc import Sequence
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
    """Under the project's present name, newest first."""
    name = registered_name(workspace, settings, asset)
    return [own for own in workspace.ledger.history(Release, asset) if own.candidate.name == name]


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
    """The entry in which someone took these weights down, unless they were since restored."""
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
    return is_tainted(workspace, settings, model) or (
        not settings.gate.allow_approximate
        and is_approximate(workspace, workspace.ledger.build(model.build))
    )


def earlier_champions(workspace: Workspace, settings: Settings, asset: str) -> list[Registered]:
    """List the champions before this one, newest first, without those that were rolled back."""
    releases = releases_of(workspace, settings, asset)
    present = releases[0].champion if releases else None
    champions = {r.champion.version: r.champion for r in reversed(releases) if r.champion}
    newest_first = dict.fromkeys(r.champion.version for r in releases if r.champion)

    def was_rolled_back(version: str) -> bool:
        by = displacement_of(workspace, settings, asset, version)
        return by is not None and by.outcome == "rolled back"

    return [
        champions[version]
        for version in newest_first
        if not (present and present.version == version) and not was_rolled_back(version)
    ]


def fallback_champion(
    workspace: Workspace, settings: Settings, asset: str, pending: Sequence[Request] = ()
) -> Registered | None:
    """Find the newest earlier champion that may serve, even under the `pending` requests."""
    for model in earlier_champions(workspace, settings, asset):
        checkpoint = workspace.ledger.build(model.build)
        if (
            workspace.store.has("weights", model.version)
            and not may_not_serve(workspace, settings, model)
            and not Restrictions.of(list(pending)).tainted_rows(workspace, checkpoint)
        ):
            return model
    return None


def offer_of_rollback(workspace: Workspace, settings: Settings, asset: str) -> str:
    """Return a sentence to add where a model is left without a champion, if a clean one exists."""
    if not (model := fallback_champion(workspace, settings, asset)):
        return ""
    return (
        f" An earlier champion, version {model.registry_version}, is clean:"
        f" `headwater rollback {asset}` restores it."
    )


def baseline_of(workspace: Workspace, settings: Settings, candidate: Build) -> Registered | None:
    """The clean model that a candidate is compared with, or None if it counts as a first model.

    A promoted candidate keeps the rival it was judged against, so that promoting a model does not
    make its own evaluation stale.
    """
    release = last_release(workspace, settings, candidate.asset)
    if release is None or release.champion is None:
        return None
    promoted = release.champion.version == candidate.version
    rival = release.predecessor if promoted else release.champion
    if rival is None or is_approximate(workspace, workspace.ledger.build(rival.build)):
        return None
    return None if is_tainted(workspace, settings, rival) else rival
