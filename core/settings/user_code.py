"""Load a function or a class from the user's Python, named in the settings as `file.py:name`."""

import importlib
import importlib.util
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from headwater.errors import InputError
from headwater.hashing import digest, digest_file

NAME_OF_CODE = r"^.+:[A-Za-z_]\w*$"


@dataclass(frozen=True)
class UserCode:
    name: str  # `file.py:name`, from the project's folder, or `package.module:name`
    setting: str
    folder: Path

    def identity(self) -> str:
        """Hash the name and the file that defines it. That file's imports are not followed."""
        return digest([self.name, digest_file(self._file())])

    def load(self) -> Any:
        module, _, attribute = self.name.rpartition(":")
        file = self._file()
        try:
            loaded = _execute(file) if module.endswith(".py") else importlib.import_module(module)
        except Exception as error:
            message = f"{self.setting} names {module}, which does not import: {failure_in(error)}."
            raise InputError(message) from None
        if not callable(target := getattr(loaded, attribute, None)):
            problem = f"{module} has no such function or class"
            raise InputError(f"{self.setting} names {attribute}, and {problem}.")
        return target

    def _file(self) -> Path:
        module = self.name.rpartition(":")[0]
        try:
            spec = None if module.endswith(".py") else importlib.util.find_spec(module)
        except (ImportError, ValueError):
            spec = None
        path = Path(spec.origin) if spec and spec.origin else self.folder / module
        if not path.is_file():
            raise InputError(
                f"{self.setting} names {module}, which is neither a .py file in the project nor an"
                " installed module. Correct it."
            )
        return path


def failure_in(error: BaseException) -> str:
    """Describe an error by its type and location only, since its message may quote a row."""
    if os.environ.get("HEADWATER_DEBUG"):
        traceback.print_exception(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    location = error if isinstance(error, SyntaxError) else frame
    return f"{type(error).__name__} at {Path(location.filename or '').name}:{location.lineno}"


def _execute(file: Path) -> Any:
    """Import a file from its source, so that an edit counts at once. It may import siblings."""
    module = ModuleType(f"_headwater_user_{digest(str(file))[:16]}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    sys.path.insert(0, str(file.parent))
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    finally:
        sys.path.remove(str(file.parent))
    return module
