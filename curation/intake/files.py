"""Which files a source has now, and whether a file that has gone was one of them."""

import glob
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from headwater.curation.intake.hub import PREFIX, hub_files
from headwater.errors import InputError
from headwater.settings.schema import Source

_IN_A_FOLDER = re.compile(
    r"[^._~].*\.(jsonl?|ndjson|csv|tsv|parquet|xlsx)(\.gz|\.zstd?)?", re.IGNORECASE
)


def find_files(project: Path, source: Source, download: bool = False) -> dict[str, Path]:
    """The source's files, named as the settings spell them so that the project can be moved."""
    found: dict[str, Path] = {}
    for pattern in source.path:
        found |= (
            hub_files(pattern, download)
            if pattern.startswith(PREFIX)
            else _local(project, _tidy(pattern))
        )
    joined = {(project / _tidy(join.path)).resolve() for join in source.join.values()}
    distinct = {path.resolve(): name for name, path in sorted(found.items(), reverse=True)}
    return {name: found[name] for name in sorted(n for p, n in distinct.items() if p not in joined)}


def _local(project: Path, pattern: str) -> dict[str, Path]:
    place = project / pattern
    if place.is_dir():
        inside = glob.glob("**", root_dir=place, recursive=True)  # noqa: PTH207
        matches = [_tidy(f"{pattern}/{f}") for f in inside if _IN_A_FOLDER.fullmatch(Path(f).name)]
    elif place.exists():
        matches = [pattern]
    elif glob.has_magic(pattern):
        matches = glob.glob(pattern, root_dir=project, recursive=True)  # noqa: PTH207
    else:
        raise InputError(
            f"{pattern} does not exist. Restore it, or correct the path. If a source's files come"
            " and go, name their folder or a pattern."
        )
    return {match: project / match for match in matches if (project / match).is_file()}


def was_rotated_away(project: Path, source: Source, file: str) -> bool:
    """The file has gone, though the source would still take it."""
    patterns = [_tidy(pattern) for pattern in source.path if not pattern.startswith(PREFIX)]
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
