"""A function or a class in the user's own Python, named in the settings as `file.py:name`."""

import importlib
import importlib.util
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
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
        """Of its own file. What that file imports is not followed."""
        return digest([self.name, digest_file(self._file())])

    def load(self) -> Any:
        (module, _, attribute), file = self.name.rpartition(":"), self._file()
        try:
            loaded = _run(file) if module.endswith(".py") else importlib.import_module(module)
        except Exception as error:
            raise InputError(
                f"{self.setting} names {module}, which does not import: {failure_in(error)}."
            ) from None
        if not callable(found := getattr(loaded, attribute, None)):
            raise InputError(
                f"{self.setting} names {attribute}, and {module} has no such function or class."
            )
        return found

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
    """The error's kind and place. Its own message may quote a row."""
    if os.environ.get("HEADWATER_DEBUG"):
        traceback.print_exception(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = error if isinstance(error, SyntaxError) else frame
    return f"{type(error).__name__} at {Path(place.filename or '').name}:{place.lineno}"


def _run(file: Path) -> Any:
    """From its source, so that an edit counts at once. It may import the files beside it."""
    module = type(sys)(f"_headwater_user_{digest(str(file))[:16]}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    sys.path.insert(0, str(file.parent))
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    finally:
        sys.path.remove(str(file.parent))
    return module
