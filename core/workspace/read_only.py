"""A copy of a project that cannot be written to, as an auditor may be given."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from headwater.errors import InputError
from headwater.ledger.chain import E, Ledger
from headwater.storage.store import Store


def write_error(home: Path) -> InputError:
    return InputError(
        f"{home} is read-only, and this command writes to it. `status`, `verify`, `trace` and"
        " `requests` work here. For the others, use a copy that you can write to."
    )


class ReadOnlyLedger(Ledger):
    def append(self, entry: E) -> E:
        raise write_error(self.path.parent)


class ReadOnlyStore(Store):
    def scratch(self) -> NoReturn:
        raise write_error(self.root.parent)


@contextmanager
def shared_lock(path: Path) -> Iterator[None]:
    """Wait for any run that has the same folder mounted for writing, and hold off the next."""
    if not path.exists():
        yield
        return
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield
