"""Which files a source has now, and whether a file that has gone was one of them."""

import glob
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from headwater.errors import InputError
from headwater.settings.schema import Source

_IN_A_FOLDER = re.compile(r"[^._].*\.(jsonl|ndjson|parquet)(\.gz)?", re.IGNORECASE)


def find_files(project: Path, name: str, source: Source) -> list[str]:
    """The source's files as the settings spell them, so that the project can be moved."""
    found: dict[Path, str] = {}
    for pattern in map(_tidy, source.path):
        place = project / pattern
        if place.is_dir():
            inside = glob.glob("**", root_dir=place, recursive=True)  # noqa: PTH207
            matches = [
                _tidy(f"{pattern}/{f}") for f in inside if _IN_A_FOLDER.fullmatch(Path(f).name)
            ]
        elif place.exists():
            matches = [pattern]
        elif glob.has_magic(pattern):
            matches = glob.glob(pattern, root_dir=project, recursive=True)  # noqa: PTH207
        else:
            raise InputError(
                f"The source {name} names {pattern}, which does not exist. Restore it or correct"
                f" sources.{name}.path. If its files come and go, name their folder or a pattern."
            )
        for match in sorted(matches):
            if (project / match).is_file():
                found.setdefault((project / match).resolve(), match)
    return sorted(found.values())


def was_rotated_away(project: Path, source: Source, file: str) -> bool:
    """The file has gone, though the source would still take it."""
    patterns = [_tidy(pattern) for pattern in source.path]
    return not (project / file).exists() and any(
        Path(file).is_relative_to(pattern) or _matches(Path(file).parts, Path(pattern).parts)
        for pattern in patterns
    )


def _tidy(pattern: str) -> str:
    return os.path.normpath(os.path.expanduser(pattern))  # noqa: PTH111


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
