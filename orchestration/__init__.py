"""The Python API. These four names are public; every other name in Headwater may change."""

from headwater.errors import CheckError, HeadwaterError, InputError
from headwater.orchestration.project import Project

__all__ = ["CheckError", "HeadwaterError", "InputError", "Project"]
