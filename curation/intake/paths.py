"""Look a value up in a row, by a dotted name or by a JMESPath expression."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError, UnknownFunctionError
from jmespath.functions import Functions, signature
from jmespath.parser import ParsedResult

from headwater.curation.intake.rows import Fields, fold, folded
from headwater.curation.intake.values import decode, is_true
from headwater.errors import InputError

ABSENT = object()  # the value of a field that a row lacks, as opposed to a null one

_EXPRESSION = re.compile(r"""[\[({|&=!<>'"`@*]""")


def look_up(row: Fields, path: str, default: Any = ABSENT) -> Any:
    """Return the value at a path, or `default`.

    Dots reach into objects, lists and JSON text, and a name may itself hold dots. A path with any
    other punctuation is JMESPath, unless the row has a field of that name.
    """
    if is_expression(path) and not _could_be_a_column(row, path):
        value = search(path, row)
        return default if value is None else value
    if fold(path) in row:
        return row[fold(path)]
    value = _descend(row, path.split("."))
    return default if value is ABSENT else value


@lru_cache(1024)
def is_expression(path: str) -> bool:
    return bool(_EXPRESSION.search(path))


def search(expression: str, row: Fields) -> Any:
    """Evaluate JMESPath. A row whose values have the wrong types for it gives None."""
    try:
        return _compile(expression).search(_DecodedRow(row), _OPTIONS)
    except UnknownFunctionError as error:
        raise InputError(f"The path {expression} cannot be used. {error}.") from None
    except (JMESPathError, TypeError, ValueError):
        return None


def _could_be_a_column(row: Fields, path: str) -> bool:
    """Whether a path is a column's title, such as `Was it helpful (y/n)?`."""
    return fold(path) in row and (" " in path or not _is_valid(path))


@lru_cache(1024)
def _is_valid(expression: str) -> bool:
    try:
        return bool(_compile(expression))
    except InputError:
        return False


@lru_cache(1024)
def _compile(expression: str) -> ParsedResult:
    try:
        return jmespath.compile(expression)
    except JMESPathError:
        raise InputError(
            f"{expression} is neither a field's name nor valid JMESPath. Correct it in the"
            " source's settings."
        ) from None


def _descend(value: Any, names: list[str]) -> Any:
    if not names:
        return value
    value = decode(value)
    if isinstance(value, list) and names[0].isdecimal() and int(names[0]) < len(value):
        return _descend(value[int(names[0])], names[1:])
    if isinstance(value, dict):
        fields = folded(value)
        for length in range(len(names), 0, -1):
            if (name := fold(".".join(names[:length]))) in fields:
                return _descend(fields[name], names[length:])
    return ABSENT


class _DecodedRow:
    """A row as JMESPath sees it: its fields match in any spelling, and JSON text is decoded."""

    def __init__(self, row: Fields) -> None:
        self.row = row

    def get(self, name: str) -> Any:
        return decode(self.row.get(fold(name)))


class _Functions(Functions):
    """The functions that Headwater adds to JMESPath."""

    @signature({"types": []})
    def _func_json(self, value: Any) -> Any:
        """Decode JSON text, even that of a string, however often it was encoded."""
        with suppress(ValueError):
            while isinstance(value, str) and value.startswith('"'):
                value = json.loads(value)
        return decode(value)

    @signature({"types": []}, {"types": ["string"]})
    def _func_entries(self, value: Any, pattern: str) -> list[Fields]:
        """List the `name` and `value` of each field that matches. A group narrows the name."""
        fields = value.row if isinstance(value, _DecodedRow) else decode(value)
        names = fields if isinstance(fields, dict) else ()
        matches = (re.fullmatch(pattern, str(name)) for name in names)
        return [
            {"name": match[match.lastindex or 0], "value": decode(fields[match[0]])}
            for match in filter(None, matches)
        ]

    @signature({"types": []})
    def _func_truth(self, value: Any) -> bool:
        """Read true, "yes" and 1 as true. To JMESPath, any text is."""
        return is_true(value)

    @signature({"types": []}, {"types": ["string"]}, {"types": ["object"]})
    def _func_columns_by_prefix(self, row: Any, suffix: str, parts: Fields) -> list[Fields]:
        """Make an object of each field `NAME + suffix`, and of those that end as in `parts`."""
        names = [entry["name"] for entry in self._func_entries(row, f"(.+){re.escape(suffix)}")]
        return [
            {"name": name} | {part: row.get(name + suffix + end) for part, end in parts.items()}
            for name in names
        ]

    @signature({"types": ["array-object"]}, {"types": ["string"]}, {"types": ["string"]})
    def _func_inherit(self, items: list[Fields], link: str, field: str) -> list[Fields]:
        """Give each object that lacks `field` that of the one whose `id` is in its `link`."""
        values = {str(item["id"]): item.get(field) for item in items if item.get("id")}
        return [i | {field: i.get(field) or values.get(str(i.get(link)))} for i in items]

    @signature({"types": []})
    def _func_otlp(self, attributes: Any) -> Any:
        """Turn OTLP's list of keys and typed values into a plain object."""
        return _plain({"kvlistValue": {"values": attributes}})


def _plain(typed: Any) -> Any:
    match typed:
        case {"kvlistValue": {"values": list(pairs)}}:
            objects = (pair for pair in pairs if isinstance(pair, dict))
            return {str(pair.get("key")): _plain(pair.get("value")) for pair in objects}
        case {"arrayValue": {"values": list(values)}}:
            return list(map(_plain, values))
        case dict():
            return next(iter(typed.values()), None)
    return None


_OPTIONS = jmespath.Options(custom_functions=_Functions())
