"""The optional methods, a folder each. The names here are public, for methods in other packages."""

from headwater.assets.base.method import Method
from headwater.errors import InputError
from headwater.settings.methods import MethodSettings
from headwater.settings.table import Private
from headwater.steps.contract import Attempt, Check, Context

__all__ = ["Attempt", "Check", "Context", "InputError", "Method", "MethodSettings", "Private"]
