"""Who is acting. The ledger writes that name on each entry that it appends meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

current_actor: ContextVar[str | None] = ContextVar("actor", default=None)


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    token = current_actor.set(name)
    try:
        yield
    finally:
        current_actor.reset(token)
