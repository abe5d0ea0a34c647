"""Open a project where its settings say that it is."""

from functools import partial
from pathlib import Path

from headwater.compute.cluster import compute_on_ray
from headwater.extras import require_extra
from headwater.settings.schema import Settings
from headwater.workspace.continuity import recover
from headwater.workspace.local import Workspace


def open_workspace(folder: Path, settings: Settings) -> Workspace:
    """Open a project, check its key and its ledger, and connect its cache to any cluster."""
    workspace = workspace_for(folder, settings)
    workspace.open_project()
    recover(workspace)
    if settings.compute.ray:
        workspace.cache.spread = partial(compute_on_ray, settings.compute)
    return workspace


def workspace_for(folder: Path, settings: Settings, home: Path | None = None) -> Workspace:
    """Create a workspace without checking it, as for a worker whose run has done so."""
    if not settings.storage:
        return Workspace(folder, home)
    require_extra("storage", "[storage]", "boto3", "dagster_postgres")
    from headwater.workspace.shared.workspace import SharedWorkspace

    return SharedWorkspace(folder, settings.storage, home)
