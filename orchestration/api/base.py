"""What every method starts from."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from headwater.continuity import require_up_to_date
from headwater.errors import explained
from headwater.settings.loading import load_settings
from headwater.shared.opening import open_workspace
from headwater.steps.contract import Context

StrPath = str | PathLike[str]


class Base:
    def __init__(self, folder: StrPath = ".") -> None:
        self.folder = Path(folder).expanduser().resolve()

    def _context(self, overrides: Mapping[str, Any] | None = None) -> Context:
        """Open the project, unless its ledger has lost requests."""
        context = self._context_to_repair(overrides)
        require_up_to_date(context.workspace)
        return context

    def _context_to_repair(self, overrides: Mapping[str, Any] | None = None) -> Context:
        """Open it even then, for the commands that examine or repeat those requests."""
        settings = load_settings(self.folder, overrides)
        with explained("Opening the project"):
            return Context(open_workspace(self.folder, settings), settings)
