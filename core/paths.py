"""Paths that Headwater's dependencies would misread."""

import glob
import os
from pathlib import Path
from urllib.parse import unquote

from headwater.errors import InputError
from headwater.hashing import digest


def require_usable_path(folder: Path) -> None:
    """Refuse a project folder for which DuckDB would write files somewhere else."""
    for character in "?\\":
        if character in str(folder):
            raise InputError(
                f"The path {folder} has a {character} in it, and DuckDB cannot keep a database"
                " there. Rename or move the folder."
            )


def user_cache() -> Path:
    """Return Headwater's folder in the user's cache, which holds no data of any project."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headwater"


def plain_path_for(folder: Path) -> Path:
    """Return the folder, or the place for a link to it if Dagster would misread its path."""
    return folder if is_plain(folder) else user_cache() / f"link-{digest(str(folder))[:16]}"


def is_plain(path: Path) -> bool:
    """Whether a path means itself as a glob and in a URL. Dagster escapes it for neither."""
    return glob.escape(str(path)) == unquote(str(path)) == str(path)
