"""An object's manifest in the bucket: a JSON object of its files' paths and their SHA-256s."""

import json
import re
from contextlib import closing, suppress
from pathlib import Path
from typing import get_args

from headwater.storage.store import SHA256, Namespace
from headwater.workspace.shared.s3 import S3

_KEY = re.compile(f"objects/({'|'.join(get_args(Namespace))})/{SHA256.pattern}")
_MAX_BYTES = 2**24  # enough for 100,000 files


def parse_manifest(content: bytes | None) -> dict[str, str] | None:
    """Return each file's SHA-256 by its path, or None if the manifest is missing or damaged."""
    with suppress(ValueError, TypeError, RecursionError):
        files: dict[str, str] = dict(json.loads(content or b""))
        escapes = any(Path(file).is_absolute() or ".." in Path(file).parts for file in files)
        if not escapes and all(map(SHA256.fullmatch, files.values())):
            return files
    return None


def read_manifest(s3: S3, key: str, version: str | None = None) -> dict[str, str] | None:
    """Read an object of unknown origin, and return None unless it is some project's manifest."""
    if not _KEY.fullmatch(key) or (body := s3.open(key, version)) is None:
        return None
    with closing(body):
        return parse_manifest(body.read(_MAX_BYTES))
