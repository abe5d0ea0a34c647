"""Read headwater.toml, apply overrides, and explain what is wrong with either."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from headwater.errors import InputError
from headwater.settings.schema import Settings
from headwater.settings.table import NAME_PATTERN, SOURCE_PATTERN, Table

FILE_NAME = "headwater.toml"


def read_settings_text(folder: Path) -> str:
    path = folder / FILE_NAME
    try:
        return path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"There is no {FILE_NAME} in {folder}. Start a project with `headwater init`,"
            " or select one with `headwater -C DIR`."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def load_settings(folder: Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    return parse_settings(read_settings_text(folder), overrides)


def settings_or_defaults(folder: Path, overrides: Mapping[str, Any] | None = None) -> Settings:
    """For what works without a project."""
    if (folder / FILE_NAME).exists():
        return load_settings(folder, overrides)
    return parse_settings('name = "model"', overrides)


def parse_settings(text: str, overrides: Mapping[str, Any] | None = None) -> Settings:
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{FILE_NAME} is not valid TOML: {error}.") from None
    for name, value in (overrides or {}).items():
        _assign(values, name, value)
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise InputError("\n".join(_explain(problem) for problem in error.errors())) from None


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Read `table.key=value`. A value is TOML where it parses as TOML, and text otherwise."""
    overrides = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError("--set takes table.key=value, such as --set policy.epochs=2.")
        try:
            overrides[name.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[name.strip()] = text
    return overrides


def format_overrides(overrides: Mapping[str, Any]) -> list[str]:
    """The inverse of `parse_overrides`."""
    import tomlkit

    lines = []
    for name, value in overrides.items():
        if isinstance(value, Mapping):
            lines += [f"{name}={{}}"] * (not value)
            lines += format_overrides({f"{name}.{key}": item for key, item in value.items()})
        elif value is None:
            raise InputError(f"{name} cannot be overridden with None. Remove it from {FILE_NAME}.")
        else:
            lines.append(f"{name}={tomlkit.item(value).as_string()}")
    return lines


def tables(
    entry: str = "NAME", table: type[Table] = Settings, prefix: str = ""
) -> Iterator[tuple[str, type[Table]]]:
    """Each table's prefix and schema. `entry` stands for a name that the user chooses."""
    yield prefix, table
    for name, field in table.model_fields.items():
        if inner := table_of(field):
            named = f"{entry}." if get_origin(field.annotation) is dict else ""
            yield from tables("NAME" if named else entry, inner, f"{prefix}{name}.{named}")


def table_of(field: FieldInfo) -> type[Table] | None:
    """The schema of a setting that is a table, an optional one, or several by name."""
    kinds = [field.annotation, *get_args(field.annotation)]
    return next((k for k in kinds if type(k) is type(Table) and issubclass(k, Table)), None)


def _assign(values: dict[str, Any], name: str, value: Any) -> None:
    if isinstance(value, Mapping) and value:
        for key, item in value.items():
            _assign(values, f"{name}.{key}", item)
        return
    *parents, key = name.split(".")
    for parent in parents:
        values = values.setdefault(parent, {})
        if not isinstance(values, dict):
            raise InputError(f"Cannot set {name}: {parent} is a value, not a table.")
    values[key] = values.get(key, {}) if value == {} else value  # an empty table switches it on


def _explain(problem: ErrorDetails) -> str:
    path = [str(part) for part in problem["loc"] if part != "[key]"]
    name = ".".join(path)
    if problem["type"] == "extra_forbidden":
        return f"Unknown setting {name}. The nearest valid name is {_nearest(path)}."
    if problem["type"] == "missing":
        return f"The setting {name} is required. Add it to {FILE_NAME}."
    if problem.get("ctx", {}).get("pattern") == NAME_PATTERN:
        return f"Bad setting {name}: a name is up to 64 letters, digits, hyphens and underscores."
    if problem.get("ctx", {}).get("pattern") == SOURCE_PATTERN:
        return "A source's name is up to 128 printable characters, with no space at either end."
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"Bad setting {name}: {message}." if name else f"Bad settings: {message}."


def _nearest(path: list[str]) -> str:
    """Prefer the right key in another table, then the likest key in the same one."""
    entry = path[1] if len(path) > 2 else "NAME"
    known = [(prefix, key) for prefix, table in tables(entry) for key in table.model_fields]
    here = "".join(f"{part}." for part in path[:-1])

    def likeness(candidate: tuple[str, str]) -> float:
        prefix, key = candidate
        is_optional = prefix and Settings.model_fields[prefix.partition(".")[0]].default is None
        ratio = difflib.SequenceMatcher(None, path[-1], key).ratio()
        return ratio + 0.15 * (prefix == here) - 0.01 * bool(is_optional)

    prefix, key = max(reversed(known), key=likeness)
    return prefix + key
