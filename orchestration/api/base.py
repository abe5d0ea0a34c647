"""What every method starts from."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from headwater.errors import explained
from headwater.settings.loading import load_settings
from headwater.shared.opening import open_workspace
from headwater.steps.contract import Context

StrPath = str | PathLike[str]


class Base:
    def __init__(self, folder: StrPath = ".") -> None:
        self.folder = Path(folder).expanduser().resolve()

    def _context(self, overrides: Mapping[str, Any] | None = None) -> Context:
        settings = load_settings(self.folder, overrides)
        with explained("Opening the project"):
            return Context(open_workspace(self.folder, settings), settings)
