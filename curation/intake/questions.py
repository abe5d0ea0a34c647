"""Ask the user about input that could be read in two ways."""

from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit

from headwater.curation.intake.rows import UnreadableError
from headwater.errors import InputError

Option = Mapping[str, Any]  # source settings, by dotted name


class UnclearError(UnreadableError):
    """A row shows that its whole file is ambiguous. `fault` continues "line 3 ..."."""

    def __init__(self, fault: str, *options: Option) -> None:
        super().__init__("ambiguous")
        self.fault, self.options = fault, list(options)


class AmbiguousFileError(InputError):
    """A file cannot be read until one of `options` is added to its source's settings."""

    def __init__(self, fault: str, options: Sequence[Option] = ()) -> None:
        self.fault, self.options = fault, list(options)
        choices = "\nor\n".join(map(as_toml, options))
        ask = "Add one of these" if len(options) > 1 else "If that is right, add this"
        super().__init__(
            f"{fault} {ask} to the source's settings:\n{choices}" if options else fault
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return AmbiguousFileError, (self.fault, self.options)


def as_toml(option: Option) -> str:
    lines = []
    for name, value in option.items():
        (inline := tomlkit.inline_table()).update(value if isinstance(value, dict) else {})
        lines.append(f"  {name} = {(inline or tomlkit.item(value)).as_string()}")
    return "\n".join(lines)
