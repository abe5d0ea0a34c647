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


def require_not_input(context: Context, *paths: Path, ignoring: str = "") -> None:
    """Refuse a path that is an input, lies in one or holds one, or that a source would read.

    The paths in the table `ignoring` do not count.
    """
    folder, inputs = context.workspace.folder, list(_inputs(context, ignoring))
    for path in paths:
        target = path.resolve()
        for name, source in context.settings.sources.items():
            if any(_would_match(folder, pattern, target) for pattern in source.path):
                raise InputError(
                    f"The source {name} would read {path} as feedback. Choose a path outside"
                    f" sources.{name}.path."
                )
        for setting, input_path in inputs:
            if target.is_relative_to(input_path) or input_path.is_relative_to(target):
                problem = f"Writing {path} would change what the project reads ({setting})."
                raise InputError(f"{problem} Choose another path.")


def _inputs(context: Context, ignoring: str) -> Iterator[tuple[str, Path]]:
    """Yield the setting and the path of each file or folder that the project reads.

    Any string setting that names a file counts, so a new setting needs no entry here.
    """
    folder, settings = context.workspace.folder, context.settings
    yield from ((name, (folder / name).resolve()) for name in _PROJECT_FILES)
    tables = settings.model_dump(exclude={"name", "declarations", ignoring})
    for setting, text in _string_settings(tables):
        for name in {text, text.rpartition(":")[0]} - {""}:  # code is named as file.py:function
            path = folder / os.path.expanduser(name)  # noqa: PTH111
            if setting == "policy.trainer":  # an argument such as `.` is no input
                yield from [(setting, path.resolve())] * os.path.isfile(path)  # noqa: PTH113
            elif os.path.exists(path) or path.suffix == ".jsonl":  # noqa: PTH110
                yield setting, path.resolve()
    for name, source in settings.sources.items():  # a source's files may be links to elsewhere
        for pattern in map(os.path.expanduser, source.path):
            pattern = f"{glob.escape(pattern)}/**" if (folder / pattern).is_dir() else pattern
            for file in glob.iglob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207
                yield f"sources.{name}.path", (folder / file).resolve()


def _string_settings(value: Any, setting: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield setting, value
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from _string_settings(child, f"{setting}.{key}".lstrip("."))
    elif isinstance(value, list):
        for child in value:
            yield from _string_settings(child, setting)


def _would_match(folder: Path, pattern: str, target: Path) -> bool:
    """Say whether a source's path covers a file, which need not exist yet."""
    parts = Path(pattern).expanduser().parts
    fixed = next((index for index, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    root, wildcards = folder.joinpath(*parts[:fixed]).resolve(), "/".join(parts[fixed:])
    if not target.is_relative_to(root):
        return False
    inside = target.relative_to(root)
    depth_fits = "**" in wildcards or len(inside.parts) == len(parts) - fixed
    name_fits = fnmatchcase(inside.as_posix(), wildcards.replace("**/", "*"))
    return not wildcards or (depth_fits and name_fits)
