"""A row's declared fields: its people, its time and its segment. The others are left behind."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from headwater.curation.intake.containers import UnreadableError
from headwater.hashing import Key
from headwater.records import Row
from headwater.settings.schema import Source

ABSENT = object()
_LATEST_IN_SECONDS = 1e11  # the year 5138: a larger Unix time is in a finer unit


def look_up(row: Row, name: str) -> Any:
    """A field's value, or ABSENT. Dots reach into objects, unless a field has that very name."""
    if name in row:
        return row[name]
    head, _, rest = name.partition(".")
    return look_up(row[head], rest) if rest and isinstance(row.get(head), dict) else ABSENT


def read_fields(row: Row, source: Source, key: Key) -> Row:
    def value(name: str | None) -> Any:
        found = look_up(row, name) if name else None
        return None if found is ABSENT else found

    roles = {"author": source.subject_field, "annotator": source.annotator_field}
    people = {
        (role, key.pseudonym(person, source.namespace))
        for role, names in roles.items()
        for name in names
        for person in _identifiers(value(name))
    }
    return {
        "people": [{"role": role, "pseudonym": pseudonym} for role, pseudonym in sorted(people)],
        "time": parse_time(value(source.time_field)),
        "segment": next(iter(_identifiers(value(source.segment_field))), None),
    }


def parse_time(value: Any) -> datetime | None:
    """A time in UTC, without its zone. One that names no zone is taken to be in UTC."""
    try:
        if isinstance(value, str):
            text = value.strip().removesuffix(" UTC")
            is_unix = len(text) > 8 and text.replace(".", "", 1).isdigit()
            value = float(text) if is_unix else datetime.fromisoformat(text) if text else None
        if isinstance(value, int | float) and not isinstance(value, bool):
            unit = next((u for u in (1, 1e3, 1e6) if value / u < _LATEST_IN_SECONDS), 1e9)
            value = datetime.fromtimestamp(value / unit, UTC)
        if isinstance(value, datetime):
            return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        if value is None or isinstance(value, date):
            return datetime.combine(value, time()) if value else None
    except (ValueError, OverflowError, OSError):
        pass
    raise UnreadableError("time_is_not_iso_or_unix")


def _identifiers(value: Any) -> list[str]:
    """Ids as text, so that 7, 7.0 and "7" are one person while "007" is another."""
    if isinstance(value, list):
        return [identifier for item in value for identifier in _identifiers(item)]
    if value is None or value != value:  # an empty cell comes from pandas as NaN
        return []
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int | float | Decimal | UUID):
        raise UnreadableError("id_is_not_text_or_number")
    return [text] if (text := str(value).strip()) else []
