"""Disk space that is set aside, since deleting things first takes a ledger entry and journals."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SIZE = 4 * 2**20  # bytes


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def refill(self) -> None:
        """Set the space aside, unless that is done already or would itself fill the disk."""
        with suppress(OSError):
            is_whole = self._path.exists() and self._path.stat().st_size == _SIZE
            if not is_whole and shutil.disk_usage(self._path.parent).free > 2 * _SIZE:
                self._path.write_bytes(bytes(_SIZE))

    @contextmanager
    def released(self) -> Iterator[None]:
        """Give the space back to the disk while the block runs."""
        self._path.unlink(missing_ok=True)
        try:
            yield
        finally:
            self.refill()
