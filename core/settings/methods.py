"""Find the optional methods that are installed, and describe the table that each one adds."""

from __future__ import annotations

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from headwater.errors import InputError
from headwater.settings.table import OneOrMore, Table
from headwater.settings.user_code import failure_in

if TYPE_CHECKING:
    from headwater.settings.schema import Settings

ENTRY_POINTS = "headwater.methods"


class MethodSource(NamedTuple):
    """Rows that a method reads from outside the graph. Requests reach them under its name."""

    namespace: str | None = None  # sources with the same namespace name the same people
    withdrawn: bool = False


class MethodSettings(Table):
    """The table in headwater.toml that switches a method on. Each field is one setting."""

    @property
    def method_sources(self) -> dict[str, MethodSource]:
        return {}

    @property
    def claims(self) -> list[str]:
        """The names of the project's sources that only this method may use."""
        return []

    def validate_in(self, project: Settings) -> None:
        """Raise ValueError if this table conflicts with the project's other settings."""


class ScorerSettings(MethodSettings):
    """What the methods that predict a label, from feedback or from a table, have in common."""

    label: str | None = None
    """For a table: the column to predict."""
    features: OneOrMore = []
    """For a table: the columns to predict it from. Unset: all that have no other role."""
    ignore: OneOrMore = []
    """For a table: columns that must not be used as features."""
    subject_field: str | None = None
    """For a table: the column that says whose row it is, so that `trace` and `erase` reach it."""
    namespace: str | None = None
    """For a table: the namespace or source whose people it names. Unset: a separate namespace."""
    encoder: str | None = None
    """For feedback: the Hugging Face encoder, by name or folder. Unset: the reward model's."""


@cache
def installed_methods() -> dict[str, EntryPoint]:
    """Return the entry point of each method whose code is present, in order of name."""
    points = sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name)
    return {point.name: point for point in points if _is_present(point.module)}


def load_method(name: str) -> Any:
    """Import an installed method's class, which extends `headwater.methods.Method`."""
    if not (point := installed_methods().get(name)):
        raise InputError(f"No installed package has an entry point for the method {name}.")
    try:
        method = point.load()
    except Exception as error:
        raise InputError(
            f"The method {name} does not import: {failure_in(error)}. Fix {point.module}, or remove"
            f" the table [{name}]. HEADWATER_DEBUG=1 shows the traceback."
        ) from None
    for attribute in ("name", "version", "settings_class"):
        if not hasattr(method, attribute):
            raise InputError(f"{point.value} sets no `{attribute}`. Every method's class must.")
    if method.name != name:
        raise InputError(f"{point.value} is named {method.name}. Give its entry point that name.")
    return method


def _is_present(module: str) -> bool:
    """Return whether a module exists: an editable install keeps a deleted one's entry point."""
    try:
        return find_spec(module) is not None
    except ImportError:
        return False
