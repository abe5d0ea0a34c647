"""Find the ids of a row's people, in the declared fields or in any that look like a person."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from headwater.curation.intake.messages import is_speaker
from headwater.curation.intake.rows import (
    ABSENT,
    Fields,
    UnreadableError,
    fold,
    folded,
    identifiers,
    is_blank,
    look_up,
)
from headwater.people.fields import FIELD_SETTINGS, USUAL_FIELDS, field_name
from headwater.people.ids import FORMER, ROLES, Role, canonical_id, is_rounded
from headwater.settings.schema import Source

_ID = "(id|uuid|guid|name|username|email|login|handle|hash|number)"
_PERSON = "(user|enduser|customer|account|author|person)"
_OTHER_PERSON = "(member|visitor|student|patient|employee|participant|subscriber|contact|sender)"
_JUDGE = "(annotator|judge|rater|labell?er|reviewer|grader)"
# These are matched against a field's path without its dots and underscores.
_LOOKS_LIKE = {
    "author": f"{_PERSON}{_ID}?|{_OTHER_PERSON}{_ID}|workerid|uid|email(address)?|login|distinctid",
    "annotator": f"{_JUDGE}{_ID}?|worker|(annotated|labell?ed|rated|reviewed)by",
}
_CONTAINER = "meta(data)?|context|attributes|properties|extra|info|profile|session"
_LONGEST_ID = 128  # characters. A longer value is what the person said


class Named(NamedTuple):
    role: str
    field: str
    person: str
    is_main: bool = True  # otherwise it is a second id beside the main one, such as an email


class UnclearPersonError(Exception):
    """The file cannot be read until the user says who its people are. The message says how."""


class PeopleFinder:
    def __init__(self, source: Source, former_fields: Collection[str] = ()) -> None:
        """`former_fields` once named the source's people. Requests still look for ids there."""
        self._declared = {role: getattr(source, name) for role, name in FIELD_SETTINGS.items()}
        self._former = former_fields
        taken = [*source.subject_field, *source.annotator_field, *source.fields.values()]
        self._taken = set(map(fold, taken))

    def __call__(self, row: Fields) -> list[Named]:
        found: list[Named] = []
        for role in ROLES:
            for path in self._declared[role]:
                value = look_up(row, path)
                people = [] if value is ABSENT else identifiers(value)
                found += [Named(role, field_name(path), person) for person in people]
            if not self._declared[role]:
                found += self._guess(row, role)
        for field in self._former:
            if all(named.field != field for named in found):
                found += [Named(FORMER, field, p, False) for p in _ids(look_up(row, field))]
        for named in found:
            if is_rounded(named.person):
                raise UnclearPersonError(
                    f"has an id in {named.field} that was rounded, as spreadsheets do to long"
                    " numbers, so it is not known whose row it is. Export the ids as text."
                )
        return found

    def _guess(self, row: Fields, role: Role) -> list[Named]:
        preferred = [name for name in USUAL_FIELDS[role] if not is_blank(row.get(name))]
        people = {name: _ids(row[name]) for name in preferred}
        others = {
            path: [p for p in _ids(value) if len(p) <= _LONGEST_ID and not is_speaker(p)]
            for path, value in person_fields(row, role)
            if path not in people and fold(path) not in self._taken and type(value) is not bool
        }
        people |= dict(sorted(others.items(), key=lambda item: (item[0][-2:] != "id", item[0])))
        people = {path: found for path, found in people.items() if found}
        if len(people) > 1:
            _refuse_rival_numbers(people, role)
        return [
            Named(role, path, person, is_main=place == 0)
            for place, (path, found) in enumerate(people.items())
            for person in found
        ]


@lru_cache(4096)
def looks_like_a_person(path: str, role: Role) -> bool:
    return bool(re.fullmatch(f"({_CONTAINER})*({_LOOKS_LIKE[role]})", _letters(path)))


def person_fields(row: Fields, role: Role, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each field whose name suggests a person, in metadata too."""
    for name, value in row.items():
        if not isinstance(value, dict):
            if looks_like_a_person(prefix + name, role):
                yield prefix + name, value
        elif prefix.count(".") < 2 and _may_hold_people(name):
            yield from person_fields(folded(value), role, f"{prefix}{name}.")


@lru_cache(4096)
def _may_hold_people(name: str) -> bool:
    return bool(re.fullmatch(f"{_CONTAINER}|{_PERSON}|{_OTHER_PERSON}|{_JUDGE}", _letters(name)))


def _letters(path: str) -> str:
    return re.sub(r"[._]", "", path)


def _ids(value: Any) -> list[str]:
    """Read ids from a field that was not declared, where a value of another kind costs no row."""
    with suppress(UnreadableError):
        return [] if value is ABSENT else identifiers(value)
    return []


def _refuse_rival_numbers(people: dict[str, list[str]], role: Role) -> None:
    """Two fields of plain numbers cannot both be used: visit 17 would be taken for customer 17."""

    def numbers(ids: Iterable[str]) -> frozenset[str]:
        return frozenset(plain for plain in map(canonical_id, ids) if plain.isdigit())

    numbered = {path: numbers(ids) for path, ids in people.items() if numbers(ids)}
    if len(set(numbered.values())) > 1:
        first, second, *_ = numbered
        raise UnclearPersonError(
            f"has numbers in both {first} and {second}, and either could be the person. Say which"
            f' in the source\'s settings, such as {FIELD_SETTINGS[role]} = "{first}".'
        )
