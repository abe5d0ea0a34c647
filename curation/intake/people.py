"""Find the ids of a row's people, in the declared fields or in any that look like a person."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from headwater.curation.intake.conversations.envelopes import is_speaker
from headwater.curation.intake.paths import look_up
from headwater.curation.intake.rows import (
    Fields,
    UnreadableError,
    fold,
    folded,
    identifiers,
    is_blank,
)
from headwater.curation.intake.values import decode
from headwater.people.fields import FIELD_SETTINGS, USUAL_FIELDS, field_name
from headwater.people.ids import FORMER, ROLES, Role, canonical_id, is_placeholder, is_rounded
from headwater.records.schema import CONVERSATION, Row
from headwater.settings.sources import Source

_ID = "(id|uuid|guid|name|username|email|login|handle|hash|number)"
_PERSON = "(user|enduser|customer|account|author|person)"
_OTHER_PERSON = "(member|visitor|student|patient|employee|participant|subscriber|contact|sender)"
_JUDGE = "(annotator|judge|rater|labell?er|reviewer|grader)"
# These are matched against a field's path without its dots and underscores.
_LOOKS_LIKE = {
    "author": f"{_PERSON}{_ID}?|{_OTHER_PERSON}{_ID}|workerid|uid|email(address)?|login|distinctid",
    "annotator": f"{_JUDGE}{_ID}?|worker|(annotated|labell?ed|rated|reviewed)by",
}
_METADATA = "meta(data)?|context|attributes|properties|extra|info|profile|session"
_MAY_IDENTIFY = re.compile(r"(?!(?:\d{1,3}|(?:19|20)\d\d|\d+00)$).{3,128}")
_LONGEST_ID = 128  # characters. A longer value is what the person said


class PersonRef(NamedTuple):
    """A person's id, and the field of a row that holds it."""

    role: str
    field: str
    person: str
    is_main: bool = True  # otherwise it is a second id beside the main one, such as an email


class UnclearPersonError(Exception):
    """The file cannot be read until the user says who its people are. The message says how."""


class PeopleFinder:
    """Lists a row's people. Erasure requests also search `former_fields`, which once held ids."""

    def __init__(
        self,
        source: Source,
        former_fields: Collection[str] = (),
        authors: Sequence[str] = (),
        annotators: Sequence[str] = (),
    ) -> None:
        """`authors` and `annotators` are paths that a preset knows, which are tried first."""
        self._hints = {"author": authors, "annotator": annotators}
        self._declared = {role: getattr(source, name) for role, name in FIELD_SETTINGS.items()}
        self._former = former_fields
        in_use = [*source.subject_field, *source.annotator_field, *source.fields.values()]
        self._in_use = set(map(fold, in_use))

    def __call__(self, row: Fields) -> list[PersonRef]:
        refs: list[PersonRef] = []
        for role in ROLES:
            for path in self._declared[role]:
                people = identifiers(look_up(row, path, None))
                refs += [PersonRef(role, field_name(path), person) for person in people]
            if not self._declared[role]:
                refs += self._guess(row, role)
        for field in self._former:
            if all(ref.field != field for ref in refs):
                people = _ids(look_up(row, field, None))
                refs += [PersonRef(FORMER, field, person, is_main=False) for person in people]
        if rounded := [ref.field for ref in refs if is_rounded(ref.person)]:
            raise UnclearPersonError(
                f"has an id in {rounded[0]} that was rounded, as spreadsheets do to long"
                " numbers, so it is not known whose row it is. Export the ids as text."
            )
        return refs

    def _guess(self, row: Fields, role: Role) -> list[PersonRef]:
        """Find people by the names of the fields. The likeliest field holds the main id."""
        usual = [name for name in USUAL_FIELDS[role] if not is_blank(row.get(name))]
        people = {field_name(path): _ids(look_up(row, path, None)) for path in self._hints[role]}
        people |= {name: _ids(row[name]) for name in usual}
        known = set(map(fold, people))
        others = {
            path: [p for p in _ids(value) if len(p) <= _LONGEST_ID and not is_speaker(p)]
            for path, value in _person_fields(row, role)
            if fold(path) not in known | self._in_use and type(value) is not bool
        }
        ids_first = sorted(others, key=lambda path: (not path.endswith("id"), path))
        people |= {path: others[path] for path in ids_first}
        people = {path: ids for path, ids in people.items() if ids}
        if len(people) > 1:
            _refuse_ambiguous_numbers(people, role)
        return [
            PersonRef(role, path, person, is_main=rank == 0)
            for rank, (path, ids) in enumerate(people.items())
            for person in ids
        ]


def identifiers_in_text(record: Row, row: Fields, people: Sequence[PersonRef]) -> list[str]:
    """List the authors' ids, names and emails that a record's text holds, for `minimized` to find.

    One that the text does not hold is not stored. A short number or a year could be anything.
    """
    values = {ref.person for ref in people if ref.role == "author"} | set(_names_in(row))
    values |= {word for value in values if " " in value for word in value.split()}
    values = {v for v in values if _MAY_IDENTIFY.fullmatch(v) and not is_placeholder(v)}
    if not values:
        return []
    turns = [turn for part in CONVERSATION for turn in record.get(part) or ()]
    texts = (turn.get(name) for turn in turns for name in ("content", "tool_calls"))
    text = "\n".join(filter(None, texts)).casefold()
    present = (value for value in values if value.casefold() in text)
    return sorted(
        v for v in present if re.search(rf"(?<![^\W_]){re.escape(v.casefold())}(?![^\W_])", text)
    )


def _names_in(row: Fields, is_a_person: bool = False, depth: int = 0) -> Iterator[str]:
    """Yield the names and emails in a row's fields. A bare `name` may be that of a trace."""
    for name, value in row.items():
        if _may_hold_people(name) and depth < 2 and isinstance(nested := decode(value), dict):
            is_one = not re.fullmatch(_METADATA, name)
            yield from _names_in(folded(nested), is_one, depth + 1)
        elif isinstance(value, str) and _holds_a_name(name, is_a_person or "email" in row):
            yield value.strip()


@lru_cache(4096)
def _holds_a_name(field: str, is_of_a_person: bool) -> bool:
    whose = f"({_PERSON}|{_OTHER_PERSON}|requester)"
    which = "(first|last|full|given|family|sur|nick)"
    pattern = f"{whose}?({which}name|email(address)?)|{whose}(display)?name"
    return bool(re.fullmatch(pattern, _letters(field))) or (is_of_a_person and field == "name")


@lru_cache(4096)
def looks_like_a_person(path: str, role: Role) -> bool:
    return bool(re.fullmatch(f"({_METADATA})*({_LOOKS_LIKE[role]})", _letters(path)))


def _person_fields(row: Fields, role: Role, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each field whose name suggests a person, in metadata too."""
    for name, value in row.items():
        if isinstance(value, str) and _may_hold_people(name):
            value = decode(value)
        if not isinstance(value, dict):
            if looks_like_a_person(prefix + name, role):
                yield prefix + name, value
        elif prefix.count(".") < 2 and _may_hold_people(name):
            yield from _person_fields(folded(value), role, f"{prefix}{name}.")


@lru_cache(4096)
def _may_hold_people(name: str) -> bool:
    return bool(re.fullmatch(f"{_METADATA}|{_PERSON}|{_OTHER_PERSON}|{_JUDGE}", _letters(name)))


def _letters(path: str) -> str:
    return re.sub(r"[._]", "", path)


def _ids(value: Any) -> list[str]:
    """Read ids from a field that was not declared, where a value of another kind costs no row."""
    with suppress(UnreadableError):
        return identifiers(value)
    return []


def _refuse_ambiguous_numbers(people: dict[str, list[str]], role: Role) -> None:
    """Refuse two fields of different plain numbers: visit 17 would be taken for customer 17."""
    numbers_in = {
        path: numbers
        for path, ids in people.items()
        if (numbers := frozenset(filter(str.isdigit, map(canonical_id, ids))))
    }
    if len(set(numbers_in.values())) > 1:
        first, second, *_ = numbers_in
        raise UnclearPersonError(
            f"has numbers in both {first} and {second}, and either could be the person. Say which"
            f' in the source\'s settings, such as {FIELD_SETTINGS[role]} = "{first}".'
        )
