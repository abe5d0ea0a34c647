"""Find and hash the files that the settings name."""

from pathlib import Path

from headwater.errors import InputError
from headwater.models.hub import NotDownloadedError, locate
from headwater.steps.contract import Context


def file_named(context: Context, name: str, setting: str) -> Path:
    if not (path := context.workspace.folder / Path(name).expanduser()).is_file():
        raise InputError(f"{setting} names {name}, which is not a file. Correct it.")
    return path


def digest_of_file(context: Context, name: str | None, setting: str) -> str | None:
    """Return the SHA-256 of the file that a setting names, or None if it is unset."""
    return name and context.workspace.cache.digest_file(file_named(context, name, setting))


def model_digest(context: Context, name: str, setting: str, download: bool = False) -> str | None:
    """Return the hash of a Hugging Face model's files, or None if it is not downloaded yet."""
    try:
        files = locate(name, setting, context.workspace.folder, download=download)
    except NotDownloadedError:
        return None
    return files.identity(context.workspace.cache)
