"""Content hashes. These definitions are part of the stored format and must never change."""

import hashlib
import hmac
import json
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: child if type(child) is str else _without_nulls(child)
            for key, child in value.items()
            if child is not None
        }
    if isinstance(value, (list, tuple)):
        return [child if type(child) is str else _without_nulls(child) for child in value]
    return value.isoformat() if isinstance(value, date) else value


def canonical(value: Any) -> bytes:
    """Encode a value as canonical JSON. Nulls are omitted, so a new field changes no hash."""
    return _ENCODER.encode(_without_nulls(value)).encode()


def digest(value: Any) -> str:
    """Return a value's SHA-256. It uses no key, so two installs agree on it."""
    return hashlib.sha256(canonical(value)).hexdigest()


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class Key:
    """The project's secret. Without it, an id cannot be tested against a guessed name or text."""

    secret: bytes = field(repr=False)

    def hash(self, purpose: str, value: Any) -> str:
        return hmac.digest(self.secret, canonical([purpose, value]), "sha256")[:16].hex()

    def pseudonym(self, person: str, namespace: str | None = None) -> str:
        return self.hash("person", [namespace, person.strip()])


@cache
def digest_package(package: str) -> str:
    """Hash the files of an installed package. No asset's freshness depends on this."""
    folder = Path(str(files(package)))
    paths = (path for path in folder.rglob("*.*") if path.is_file() and path.suffix != ".pyc")
    return digest({path.relative_to(folder).as_posix(): digest_file(path) for path in paths})
