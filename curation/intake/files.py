"""Find a source's files, and tell whether a file that has gone was one of them."""

import glob
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from headwater.curation.intake.remote import traces
from headwater.curation.intake.remote.base import RemoteFile
from headwater.curation.intake.remote.buckets import bucket_files
from headwater.curation.intake.remote.hub import PREFIX, hub_files
from headwater.errors import InputError
from headwater.settings.sources import Source

SourceFile = Path | RemoteFile

_ADDRESS = re.compile(r"[a-z][a-z0-9+]*://|(mlflow\+)?\$\{?\w+\}?$")
_DATABASES = ("postgres", "sqlite:", traces.PREFIX, "$")
_DATA_FILE = re.compile(r"(?i)[^._~].*\.(jsonl?|ndjson|csv|tsv|parquet|xlsx)(\.gz|\.zstd?)?")


def find_files(project: Path, source: Source, download: bool = False) -> dict[str, SourceFile]:
    """Return a source's files, named as the settings spell them so that the project can move."""
    if source.query:
        return {(result := _result_of(source, project)).name: result}
    files: dict[str, Path] = {}
    remote: dict[str, SourceFile] = {}
    for pattern in source.path:
        if pattern.startswith(PREFIX):
            files |= hub_files(pattern, download)
        elif is_address(pattern) and pattern.startswith(_DATABASES):
            raise InputError(f"{pattern} needs a query. Set the source's query, or pass --query.")
        elif is_address(pattern):
            remote |= bucket_files(pattern, _DATA_FILE)
        else:
            files |= _local_files(project, pattern)
    joined = {(project / _expand(join.path)).resolve() for join in source.join.values()}
    # A file that several names lead to is read once, under the first of them.
    name_of = {path.resolve(): name for name, path in sorted(files.items(), reverse=True)}
    names = sorted(name for path, name in name_of.items() if path not in joined)
    return {name: files[name] for name in names} | dict(sorted(remote.items()))


def is_address(path: str) -> bool:
    """Whether a path is a URL, or the name of a variable that holds one."""
    return bool(_ADDRESS.match(path))


def is_live(source: Source) -> bool:
    """Whether a server must be asked to learn if the source has changed."""
    return any(is_address(path) and not path.startswith(PREFIX) for path in source.path)


def _result_of(source: Source, project: Path) -> RemoteFile:
    if source.path[0].startswith(traces.PREFIX):
        return traces.Traces(source, project)
    from headwater.curation.intake.remote.databases import Query

    return Query(source, project)


def _local_files(project: Path, pattern: str) -> dict[str, Path]:
    pattern = _expand(pattern)
    if (project / pattern).is_dir():
        inside = glob.glob("**", root_dir=project / pattern, recursive=True)  # noqa: PTH207
        matches = [_expand(f"{pattern}/{f}") for f in inside if _DATA_FILE.fullmatch(Path(f).name)]
    elif (project / pattern).exists():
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
    """Whether a file has gone, though the source's path would still match it."""
    patterns = [_expand(pattern) for pattern in source.path if not pattern.startswith(PREFIX)]
    return not (source.query or (project / file).exists()) and any(
        Path(file).is_relative_to(pattern) or _matches(Path(file).parts, Path(pattern).parts)
        for pattern in patterns
    )


def _expand(pattern: str) -> str:
    return os.path.normpath(os.path.expanduser(pattern))  # noqa: PTH111


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether a path matches a glob pattern, both split into their components."""
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
