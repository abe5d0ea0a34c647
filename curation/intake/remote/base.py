"""What every remote source has in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from headwater.hashing import digest
from headwater.progress import log

_REPORT_EVERY = 100_000  # rows


class RemoteFile(ABC):
    """Rows that are downloaded only to be read. No copy outlives that, so none escapes erasure."""

    name: str  # its address, without any credential

    @property
    @abstractmethod
    def version(self) -> str:
        """A hash that changes when the rows do, and costs less than a download."""

    @abstractmethod
    def download(self, target: Path, after: Any = None) -> Any:
        """Write the rows from the cursor `after` on, and return the cursor that follows them."""


def write_rows(rows: Iterable[Mapping[str, Any]], target: Path, name: str) -> None:
    with target.open("w", encoding="utf-8") as file:
        for count, row in enumerate(rows, start=1):
            file.write(as_line(row))
            if count % _REPORT_EVERY == 0:
                log.info(f"Fetching {name}: {count:,} rows so far")


def digest_rows(rows: Iterable[Mapping[str, Any]]) -> str:
    """Hash rows in any order, in constant memory."""
    return digest(sum(int(digest(as_line(row)), 16) for row in rows))


def as_line(row: Mapping[str, Any]) -> str:
    return json.dumps(dict(row), default=plain) + "\n"


def plain(value: Any) -> Any:
    """Convert a database's value to one that JSON has."""
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode("utf-8", "surrogateescape")
    return str(value)  # a time comes out in ISO 8601
