"""A record's people, time, segment and models. All other fields of its row are left behind."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from headwater.curation.intake.people import Named
from headwater.curation.intake.rows import (
    ABSENT,
    Fields,
    UnreadableError,
    first,
    identifiers,
    look_up,
)
from headwater.curation.intake.values import parse_time
from headwater.people.ids import ROLES
from headwater.records.schema import Row
from headwater.settings.schema import Source

Value = TypeVar("Value")

# Where the source declares no field, these are looked for.
_TIME = ("time", "timestamp", "tstamp", "created_at", "created_date", "date")
_SEGMENT = ("segment", "category", "language", "lang")


def declared_fields(source: Source) -> list[str]:
    names = [
        *source.subject_field,
        *source.annotator_field,
        source.time_field,
        source.segment_field,
    ]
    return [name for name in [*names, *source.fields.values()] if name]


def read_fields(record: Row, rows: Sequence[Fields], people: list[Named], source: Source) -> Row:
    """`rows` are all that the record was made from. It is as old as the oldest of them."""

    def read(
        declared: Sequence[str | None], usual: Sequence[str], parse: Callable[[Any], Value]
    ) -> Iterator[Value]:
        names = [name for name in declared if name]
        for row in rows:
            for value in [look_up(row, name) for name in names] or [first(row, *usual)]:
                try:
                    yield parse(None if value is ABSENT else value)
                except UnreadableError:
                    if names:  # a field that was only guessed at costs no row
                        raise

    def ids(declared: Sequence[str | None], usual: Sequence[str]) -> list[str]:
        return sorted({found for listed in read(declared, usual, identifiers) for found in listed})

    def name(value: Any) -> str | None:
        return value.strip() or None if isinstance(value, str) else None

    times = list(
        read([source.time_field], _TIME, lambda value: parse_time(value, source.time_format))
    )
    model = None if record["kind"] == "pair" else first(rows[0], "model", "model_name")
    by_layout = identifiers(record.get("annotators"))
    people = people + [Named("annotator", "annotations", person) for person in by_layout]
    authors, annotators = (
        [named.person for named in people if named.is_main and named.role == role] for role in ROLES
    )
    return {
        "named": list(dict.fromkeys(people)),
        "authors": sorted(set(authors)),
        "owner": next(iter(authors), None),
        "annotators": sorted(set(annotators)),
        "time": min(filter(None, times), default=None),
        "time_unread": len(times) < len(rows),
        "segment": min(ids([source.segment_field], _SEGMENT), default=None),
        "model_a": name(record.get("model_a", model)),
        "model_b": name(record.get("model_b")),
    }
