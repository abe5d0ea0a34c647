"""Open a project where its settings say that it is."""

from functools import partial
from pathlib import Path

from headwater.compute.cluster import spread
from headwater.extras import require_extra
from headwater.settings.schema import Settings
from headwater.workspace.continuity import recover
from headwater.workspace.local import Workspace


def open_workspace(folder: Path, settings: Settings) -> Workspace:
    workspace = workspace_for(folder, settings)
    workspace.settle_in()
    recover(workspace)
    if settings.compute.ray:
        workspace.cache.spread = partial(spread, settings.compute)
    return workspace


def workspace_for(folder: Path, settings: Settings, home: Path | None = None) -> Workspace:
    """For a process that works for a run, which has opened the project already."""
    if not settings.storage:
        return Workspace(folder, home)
    require_extra("storage", "[storage]", "boto3", "dagster_postgres")
    from headwater.workspace.shared.workspace import SharedWorkspace

    return SharedWorkspace(folder, settings.storage, home)
