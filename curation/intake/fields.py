"""Read a record's people, time, segment and models. Its row's other fields are left behind."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from headwater.curation.intake.people import PersonRef
from headwater.curation.intake.rows import Fields, UnreadableError, first, identifiers, look_up
from headwater.curation.intake.values import parse_time
from headwater.records.schema import Row
from headwater.settings.schema import Source

# Where the source declares no field, these are looked for.
_TIME = ("time", "timestamp", "tstamp", "created_at", "created_date", "date")
_SEGMENT = ("segment", "category", "language", "lang")


def declared_fields(source: Source) -> list[str]:
    people = [*source.subject_field, *source.annotator_field]
    names = [*people, source.time_field, source.segment_field, *source.fields.values()]
    return [name for name in names if name]


def read_fields(record: Row, rows: list[Fields], people: list[PersonRef], source: Source) -> Row:
    """Return the metadata of a record that was made from `rows`. Its time is their earliest."""
    parse = partial(parse_time, time_format=source.time_format)
    times = list(_parse_field(rows, source.time_field, _TIME, parse))
    model = None if record["kind"] == "pair" else first(rows[0], "model", "model_name")
    from_layout = identifiers(record.get("annotators"))
    people = people + [PersonRef("annotator", "annotations", person) for person in from_layout]
    authors = [ref.person for ref in people if ref.is_main and ref.role == "author"]
    annotators = [ref.person for ref in people if ref.is_main and ref.role == "annotator"]
    segments = _parse_field(rows, source.segment_field, _SEGMENT, identifiers)
    return {
        "named": list(dict.fromkeys(people)),
        "authors": sorted(set(authors)),
        "owner": next(iter(authors), None),
        "annotators": sorted(set(annotators)),
        "time": min(filter(None, times), default=None),
        "time_unread": len(times) < len(rows),
        "segment": min((segment for ids in segments for segment in ids), default=None),
        "model_a": _model_name(record.get("model_a", model)),
        "model_b": _model_name(record.get("model_b")),
    }


def _parse_field(
    rows: list[Fields], declared: str | None, usual: Sequence[str], parse: Callable[[Any], Any]
) -> Iterator[Any]:
    """Parse each row's declared field, or else one of the usual ones."""
    for row in rows:
        try:
            yield parse(look_up(row, declared, None) if declared else first(row, *usual))
        except UnreadableError:
            if declared:  # a field that was only guessed at costs no row
                raise


def _model_name(value: Any) -> str | None:
    return value.strip() or None if isinstance(value, str) else None
