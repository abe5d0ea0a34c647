"""Who the champion is. The ledger decides; the registry's aliases follow it."""

from headwater.ledger.entries import Build, Registered, Release
from headwater.restrictions import Restrictions
from headwater.settings.schema import Settings
from headwater.workspace import Workspace

_SUFFIXES = {"reward_model": "reward", "policy": "policy"}
MODEL_ASSETS = tuple(_SUFFIXES)


def registered_name(settings: Settings, asset: str) -> str:
    return f"{settings.name}-{_SUFFIXES[asset]}"


def last_release(workspace: Workspace, settings: Settings, asset: str) -> Release | None:
    name = registered_name(settings, asset)
    releases = workspace.ledger.history(Release, asset)
    return next((release for release in releases if release.candidate.name == name), None)


def is_tainted(workspace: Workspace, settings: Settings, model: Registered) -> bool:
    checkpoint = workspace.ledger.build(model.build)
    return Restrictions.in_force(workspace, settings).tainted_rows(workspace, checkpoint) > 0


def rival_of(workspace: Workspace, settings: Settings, candidate: Build) -> Registered | None:
    """The clean model that a candidate is compared with, or None if it counts as a first model.

    A promoted candidate keeps the rival it was judged against, so that promoting a model does not
    make its own evaluation stale.
    """
    release = last_release(workspace, settings, candidate.topic)
    if release is None or release.champion is None:
        return None
    promoted = release.champion.version == candidate.version
    rival = release.predecessor if promoted else release.champion
    return None if rival is None or is_tainted(workspace, settings, rival) else rival
