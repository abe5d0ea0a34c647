"""Read headwater.toml, apply overrides, and explain what is wrong with either."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import tomlkit
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from headwater.errors import InputError
from headwater.settings.methods import installed_methods, load_method
from headwater.settings.schema import Settings
from headwater.settings.table import NAME_PATTERN, PRIVATE, SOURCE_PATTERN, Table

FILE_NAME = "headwater.toml"

TableT = TypeVar("TableT", bound=Table)

_BUILT_IN = Settings.model_fields.keys() - {"methods"}
_IF_UNINSTALLED = (
    " If the table is that of a method which is not installed, install it or remove the table."
    " Erasure reaches what the method built either way."
)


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
    """Load a folder's settings, or the defaults for a command that needs no project."""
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
    methods = {}
    for name in sorted(values.keys() - _BUILT_IN):
        if name not in installed_methods():
            advice = _IF_UNINSTALLED if isinstance(values[name], dict) else ""
            raise InputError(_explain_unknown([name]) + advice)
        methods[name] = _validate(load_method(name).settings_class, values.pop(name), name)
    return _validate(Settings, values | {"methods": methods})


def private_part(setting: str) -> str | None:
    """Return the private setting that a dotted name is or lies within, if there is one."""
    path = setting.strip().split(".")
    for prefix, table in _tables_near(path):
        for name, field in table.model_fields.items():
            if PRIVATE in field.metadata and f"{setting.strip()}.".startswith(f"{prefix}{name}."):
                return prefix + name
    return None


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


def parse_variations(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Read `table.key=A,B`: as the items of a TOML array if it is one, or else split at commas."""
    variations = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        [values] = parse_overrides([f"values=[{text}]"]).values()
        if not isinstance(values, list):
            values = [parse_overrides([f"v={part.strip()}"])["v"] for part in text.split(",")]
        variations[name.strip()] = values
    return variations


def format_overrides(overrides: Mapping[str, Any]) -> list[str]:
    """Write overrides as the `table.key=value` lines that `parse_overrides` reads."""
    lines = []
    for name, value in overrides.items():
        if isinstance(value, Mapping):
            nested = {f"{name}.{key}": child for key, child in value.items()}
            lines += format_overrides(nested) if nested else [f"{name}={{}}"]
        elif value is None:
            raise InputError(f"{name} cannot be overridden with None. Remove it from {FILE_NAME}.")
        else:
            lines.append(f"{name}={tomlkit.item(value).as_string()}")
    return lines


def tables(
    placeholder: str = "NAME", table: type[Table] = Settings, prefix: str = ""
) -> Iterator[tuple[str, type[Table]]]:
    """Yield each table's prefix and class. `placeholder` stands for a name that the user picks."""
    yield prefix, table
    for name, field in table.model_fields.items():
        if not field.exclude and (inner := table_of(field)):
            named = f"{placeholder}." if get_origin(field.annotation) is dict else ""
            yield from tables("NAME" if named else placeholder, inner, f"{prefix}{name}.{named}")


def table_of(field: FieldInfo) -> type[Table] | None:
    """Return the class of a field that is a table, an optional one or a dict of them, or None."""
    kinds = [field.annotation, *get_args(field.annotation)]
    return next((cls for cls in kinds if type(cls) is type(Table) and issubclass(cls, Table)), None)


def _assign(values: dict[str, Any], name: str, value: Any) -> None:
    if isinstance(value, Mapping) and value:
        for key, child in value.items():
            _assign(values, f"{name}.{key}", child)
        return
    # The keys of these two tables are the user's own, and may hold dots.
    head, *literal = re.split(r"(?<=\.on)\.|(?<=\.labels)\.", name, maxsplit=1)
    *parents, key = head.split(".") + literal
    for parent in parents:
        values = values.setdefault(parent, {})
        if not isinstance(values, dict):
            raise InputError(f"Cannot set {name}: {parent} is a value, not a table.")
    values[key] = values.get(key, {}) if value == {} else value  # an empty table switches it on


def _validate(table: type[TableT], values: Any, *location: str) -> TableT:
    try:
        return table.model_validate(values)
    except ValidationError as error:
        problems = (_explain(problem, *location) for problem in error.errors())
        raise InputError("\n".join(problems)) from None


def _tables_near(path: list[str]) -> Iterator[tuple[str, type[Table]]]:
    """Yield the built-in tables, and those of the method that a setting's path starts with."""
    yield from tables(path[1] if len(path) > 2 else "NAME")
    if path[0] not in _BUILT_IN and path[0] in installed_methods():
        placeholder = path[2] if len(path) > 3 else "NAME"
        yield from tables(placeholder, load_method(path[0]).settings_class, f"{path[0]}.")


def _explain(problem: ErrorDetails, *location: str) -> str:
    path = [*location, *(str(part) for part in problem["loc"] if part != "[key]")]
    name = ".".join(path)
    if problem["type"] == "extra_forbidden":
        return _explain_unknown(path)
    if problem["type"] == "missing":
        return f"The setting {name} is required. Add it to {FILE_NAME}."
    if problem.get("ctx", {}).get("pattern") == NAME_PATTERN:
        return f"Bad setting {name}: a name is up to 64 letters, digits, hyphens and underscores."
    if problem.get("ctx", {}).get("pattern") == SOURCE_PATTERN:
        return "A source's name is up to 128 printable characters, with no space at either end."
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"Bad setting {name}: {message}." if name else f"Bad settings: {message}."


def _explain_unknown(path: list[str]) -> str:
    """Suggest the same key in another table, or else the most similar key in this one."""
    known = [(prefix, key) for prefix, table in _tables_near(path) for key in table.model_fields]
    known += [("", name) for name in installed_methods()]
    known.remove(("", "methods"))
    typed_prefix = "".join(f"{part}." for part in path[:-1])

    def similarity(candidate: tuple[str, str]) -> float:
        prefix, key = candidate
        field = Settings.model_fields.get(prefix.partition(".")[0])
        is_optional = field and field.default is None
        ratio = difflib.SequenceMatcher(None, path[-1], key).ratio()
        return ratio + 0.15 * (prefix == typed_prefix) - 0.01 * bool(is_optional)

    prefix, key = max(reversed(known), key=similarity)
    if similarity((prefix, key)) < 0.5:
        return f"Unknown setting {'.'.join(path)}. docs/settings.md lists the settings."
    return f"Unknown setting {'.'.join(path)}. The nearest valid name is {prefix}{key}."
