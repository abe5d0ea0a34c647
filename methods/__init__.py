"""The optional methods, a folder each. The names here are public, for methods in other packages."""

from headwater.assets.base.method import Method
from headwater.errors import InputError
from headwater.ledger.entries import Build, CheckResult
from headwater.settings.methods import MethodSettings
from headwater.settings.table import Private
from headwater.steps.contract import Attempt, Check, Context, Files

__all__ = [
    "Attempt",
    "Build",
    "Check",
    "CheckResult",
    "Context",
    "Files",
    "InputError",
    "Method",
    "MethodSettings",
    "Private",
]
