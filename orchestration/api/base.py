"""What every method starts from."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.settings.loading import (
    load_settings,
)
from headwater.steps.contract import Context
from headwater.tracking import follow_move
from headwater.workspace import Workspace

if TYPE_CHECKING:
    pass

StrPath = str | PathLike[str]


class Base:
    def __init__(self, folder: StrPath = ".") -> None:
        self.folder = Path(folder).expanduser().resolve()

    def _context(self, overrides: Mapping[str, Any] | None = None) -> Context:
        settings, workspace = load_settings(self.folder, overrides), Workspace(self.folder)
        if workspace.ledger.path.exists():
            _ = workspace.key
            follow_move(workspace)
        return Context(workspace, settings)
