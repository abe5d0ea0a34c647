"""Read a record's people, time, key, consent and the other things that stand beside its text."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from headwater.curation.intake.paths import look_up
from headwater.curation.intake.people import PersonRef, identifiers_in_text
from headwater.curation.intake.questions import UnclearError
from headwater.curation.intake.rows import (
    Fields,
    UnreadableError,
    find_field,
    first,
    fold,
    identifiers,
    is_blank,
)
from headwater.curation.intake.values import is_false, is_true, normalize_label, parse_time
from headwater.curation.intake.vocabulary import TIME, UPDATED
from headwater.records.schema import Row
from headwater.settings.sources import Source

# Where the source declares no field, these are looked for.
_SEGMENT = ("segment", "category", "language", "lang")
_ID = ("id", "ticket_id", "record_id", "feedback_id")
_GRANTED = ("granted", "given", "accepted", "agreed", "opt_in", "opted_in", "allowed")
_REFUSED = ("withdrawn", "revoked", "denied", "declined", "refused", "opt_out", "opted_out")


def declared_fields(source: Source) -> list[str]:
    """List the paths in a source's settings that some row must have, and its joined files."""
    names = [*source.subject_field, *source.annotator_field, *source.fields.values()]
    names += [*source.key_field, *source.keep, *(join.path for join in source.join.values())]
    optional = [source.time_field, source.segment_field, source.consent_field, source.unwrap]
    return [name for name in dict.fromkeys([*names, *optional]) if name]


def read_fields(
    record: Row, rows: list[Fields], people: list[PersonRef], source: Source, time_hint: str | None
) -> Row:
    """Return the metadata of a record that was made from `rows`. Its time is their earliest."""
    authors = [ref.person for ref in people if ref.is_main and ref.role == "author"]
    # A person who rates their own chat is its author, and no second person.
    voters = [voter for voter in identifiers(record.get("voters")) if voter not in authors]
    from_layout = [*identifiers(record.get("annotators")), *voters]
    people = people + [PersonRef("annotator", "annotations", person) for person in from_layout]
    annotators = [ref.person for ref in people if ref.is_main and ref.role == "annotator"]
    times = [time_of(row, source, time_hint) for row in rows]
    if not any(times) and not source.time_field:
        times = [time_of(turn, source) for turn in record.get("turns", ()) if len(turn) > 2]
    segments = _parse_field(rows, source.segment_field, _SEGMENT, identifiers)
    kept = {fold(path): _as_text(look_up(rows[0], path, None)) for path in source.keep}
    return {
        "named": list(dict.fromkeys(people)),
        "authors": sorted(set(authors)),
        "owner": next(iter(authors), None),
        "annotators": sorted(set(annotators)),
        "time": min(filter(None, times), default=None),
        "segment": min((segment for ids in segments for segment in ids), default=None),
        "model_a": _model_name(record.get("model_a")),
        "model_b": _model_name(record.get("model_b")),
        "kept": json.dumps(kept, sort_keys=True) if kept else None,
        "identifiers": identifiers_in_text(record, rows[0], people) or None,
    }


def time_of(row: Fields, source: Source, hint: str | None = None) -> datetime | None:
    """Return a row's time, from the declared field, a preset's, or one with a usual name."""
    parse = partial(parse_time, time_format=source.time_format)
    if source.time_field:
        return parse(look_up(row, source.time_field, None))
    with suppress(UnreadableError):  # then it is asked about, as an unused field
        if hint and (time := parse(look_up(row, hint, None))):
            return time
    for name in TIME:
        if name in row and name not in map(fold, source.ignore):
            with suppress(UnreadableError):
                if time := parse(row[name]):
                    return time
    return None


def read_revision(row: Fields, source: Source) -> Row:
    """Return a row's key and when it last changed, or else the id that might be its key."""
    if not source.key_field:
        name = find_field(row, _ID)
        is_id = name and name not in map(fold, source.ignore) and isinstance(row[name], str | int)
        return {"likely_key": (name, identifiers(row[name]))} if name and is_id else {}
    parts = ["/".join(identifiers(look_up(row, path, None))) for path in source.key_field]
    revised = None
    with suppress(UnreadableError):
        changed = look_up(row, source.cursor_field, None) if source.cursor_field else None
        revised = parse_time(changed or first(row, *UPDATED), source.time_format)
    return {"key": ", ".join(parts), "revised": revised} if any(parts) else {}


def has_consent(rows: Sequence[Fields], source: Source) -> bool:
    """Whether a record may be used: one of its rows consents, and none refuses."""
    if not (path := source.consent_field):
        return True
    values = (look_up(row, path, None) for row in rows)
    return {_is_granted(value, path) for value in values if not is_blank(value)} == {True}


def _is_granted(value: Any, path: str) -> bool:
    if is_true(value) or normalize_label(value) in _GRANTED:
        return True
    if is_false(value) or normalize_label(value) in _REFUSED:
        return False
    example = {"consent_field": f"{path} == 'THE VALUE THAT MEANS YES'"}
    raise UnclearError(f"has a {path} that is neither true nor false.", example)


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


def _as_text(value: Any) -> str | None:
    """Spell a value as a table's cell would, so that a rule gives one result for any format."""
    if is_blank(value):
        return None
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True, default=str)
    [text] = identifiers(str(value) if not isinstance(value, str | float) else value)
    return text.lower() if text.lower() in ("true", "false") else text


def _model_name(value: Any) -> str | None:
    return value.strip() or None if isinstance(value, str) else None
