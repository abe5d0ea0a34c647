"""A step's code version: the hash of its module and of every Headwater module that it reaches."""

import hashlib
import importlib.util
import re
from functools import cache
from pathlib import Path

from headwater.hashing import digest

# Read from the source, so that imports inside functions count and nothing heavy is loaded.
_IMPORT = re.compile(rb"^\s*from (headwater\.[\w.]+) import ", re.MULTILINE)
_DATA_SUFFIXES = {".sql", ".yml", ".jinja", ".txt"}


@cache
def code_version(module: str) -> str:
    hashes: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in hashes:
            hashes[name], imports = _read(name)
            pending += imports
    return digest(hashes)


@cache
def _read(module: str) -> tuple[str, list[str]]:
    """A module's hash and imports. Data files count with the module of their name or package."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(module)
    path = Path(spec.origin)
    source = path.read_bytes()
    beside = (
        path.parent.rglob("*") if path.stem == "__init__" else path.parent.glob(f"{path.stem}.*")
    )
    data = [file.read_bytes() for file in sorted(beside) if file.suffix in _DATA_SUFFIXES]
    imports = [name.decode() for name in _IMPORT.findall(source)]
    return hashlib.sha256(b"\0".join([source, *data])).hexdigest(), imports
