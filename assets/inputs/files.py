"""Find and hash the files that the settings name."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from headwater.errors import InputError
from headwater.steps.contract import Context

if TYPE_CHECKING:
    pass


def file_named(context: Context, name: str, setting: str) -> Path:
    if not (path := context.workspace.folder / Path(name).expanduser()).is_file():
        raise InputError(f"{setting} names {name}, which is not a file. Correct it.")
    return path


def content_of(context: Context, name: str | None, setting: str) -> str | None:
    return name and context.workspace.cache.digest_file(file_named(context, name, setting))
