"""Keep exports away from everything that a project reads, now or on its next run."""

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from headwater.errors import InputError
from headwater.settings.loading import FILE_NAME
from headwater.steps.contract import Context

_PROJECT_FILES = (FILE_NAME, "headwater.lock", ".headwater", "rules")


def require_not_input(context: Context, *paths: Path) -> None:
    """Refuse a path that is an input, lies in one or holds one, or that a source would read."""
    folder, inputs = context.workspace.folder, list(_inputs(context))
    for path in paths:
        target = path.resolve()
        for name, source in context.settings.sources.items():
            if any(_would_match(folder, pattern, target) for pattern in source.path):
                raise InputError(
                    f"The source {name} would read {path} as feedback. Choose a place outside"
                    f" sources.{name}.path."
                )
        for owner, place in inputs:
            if target.is_relative_to(place) or place.is_relative_to(target):
                raise InputError(
                    f"Writing {path} would change what the project reads ({owner})."
                    " Choose another place."
                )


def _inputs(context: Context) -> Iterator[tuple[str, Path]]:
    """Yield each file or folder that the project reads, after the setting that names it.

    Any setting's text that is the name of a file counts, so a new setting needs no entry here.
    """
    folder, settings = context.workspace.folder, context.settings
    yield from ((name, (folder / name).resolve()) for name in _PROJECT_FILES)
    for setting, text in _texts(settings.model_dump(exclude={"name", "declarations"})):
        for name in {text, text.rpartition(":")[0]} - {""}:  # code is named as file.py:function
            place = folder / os.path.expanduser(name)  # noqa: PTH111
            if os.path.exists(place) or place.suffix == ".jsonl":  # noqa: PTH110
                yield setting, place.resolve()
    for name, source in settings.sources.items():  # a source's files may be links to elsewhere
        for pattern in map(os.path.expanduser, source.path):
            pattern = f"{glob.escape(pattern)}/**" if (folder / pattern).is_dir() else pattern
            for file in glob.iglob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207
                yield f"sources.{name}.path", (folder / file).resolve()


def _texts(value: Any, setting: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield setting, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, f"{setting}.{key}".lstrip("."))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, setting)


def _would_match(folder: Path, pattern: str, target: Path) -> bool:
    """Say whether a source's path covers a file, which need not exist yet."""
    parts = Path(pattern).expanduser().parts
    fixed = next((at for at, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    root, wildcards = folder.joinpath(*parts[:fixed]).resolve(), "/".join(parts[fixed:])
    if not target.is_relative_to(root):
        return False
    inside = target.relative_to(root)
    is_deep_enough = "**" in wildcards or len(inside.parts) == len(parts) - fixed
    return not wildcards or (
        is_deep_enough and fnmatchcase(inside.as_posix(), wildcards.replace("**/", "*"))
    )
