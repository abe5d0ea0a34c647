"""Paths that Headwater's dependencies would misread."""

import glob
import os
import re
from pathlib import Path

from headwater.errors import InputError
from headwater.hashing import digest

_UNUSABLE = {
    r"[?\\]": "DuckDB cannot keep a database there",
    r"%[0-9A-Fa-f]{2}": "MLflow cannot load a model from there",
}


def require_usable_path(folder: Path) -> None:
    """Refuse a project folder that a dependency would mistake for another path."""
    for pattern, reason in _UNUSABLE.items():
        if match := re.search(pattern, str(folder)):
            problem = f"The path {folder} has {match[0]} in it, so {reason}"
            raise InputError(f"{problem}. Rename or move the folder.")


def user_cache() -> Path:
    """Return Headwater's folder in the user's cache, which holds no data of any project."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headwater"


def plain_path_for(folder: Path) -> Path:
    """Return the folder, or the path for a link to it if Dagster would misread its path."""
    return folder if is_plain(folder) else user_cache() / f"link-{digest(str(folder))[:16]}"


def is_plain(path: Path) -> bool:
    """Return whether a path has no glob characters. Dagster finds its settings by a glob."""
    return glob.escape(str(path)) == str(path)
