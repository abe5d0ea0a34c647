"""Resolve the value of `--subject` to one person, or raise an error that lists the choices.

    ID                 wherever it occurs, if that is one person
    NAME:ID            in the source or namespace of that name
    NAME:ROLE:ID       among its authors, or its annotators
    *:ID               everybody with that id

No message repeats an id, since messages are logged.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from headwater.audit import Json
from headwater.audit.readings import stored_readings, wrong_fields
from headwater.errors import InputError
from headwater.ledger.entries import Request, Scope
from headwater.lineage.restrictions import readers_of_rows
from headwater.people.directory import Group
from headwater.people.ids import FORMER, ROLES, Role, is_global, is_rounded, lookalike, spellings
from headwater.people.index import scan_index
from headwater.steps.contract import Context

_EVERYWHERE = "*"


class UnclearSubjectError(InputError):
    """No row has the id as it was typed, but one has a similar id."""


@dataclass(frozen=True)
class _Query:
    person: str
    name: str | None = None  # of a source or a namespace
    role: Role | None = None


class _Sighting(NamedTuple):
    """The first line on which an id occurs, in one field of one source."""

    source: str
    role: Any
    field: str | None
    pseudonym: str
    lookalike: str | None
    file: str
    line: int


class Subjects:
    """Looks up many ids with one pass over the indexes."""

    def __init__(self, context: Context, values: Iterable[str] = ()) -> None:
        self._context, self._directory = context, context.directory
        self._key, self._readings = context.workspace.key, stored_readings(context.workspace)
        self._namespaces = set(chain(*map(self._directory.namespaces, self._directory.sources)))
        self._seen = self._look_up([query.person for v in values for query in self._parse(v)])

    def resolve(self, value: str) -> Json:
        """Return a request's `keys`, `scopes` and `lookalike` for one of the values."""
        queries = self._parse(value)
        query = next((query for query in queries if self._matches(query)), queries[0])
        if not query.person or is_rounded(query.person):
            raise InputError(
                "The subject is empty, or a number that was rounded. Give the id as it stands in"
                " the source."
            )
        matches = self._matches(query)
        people = {tuple(self._directory.same_people(s.source, s.role)) for s in matches}
        is_anywhere = query.name == _EVERYWHERE or (not query.name and is_global(query.person))
        if len(people) > 1 and not is_anywhere:
            raise InputError(self._ambiguity_message(matches))
        if not matches and query.name != _EVERYWHERE:
            self._refuse_near_match(query)
        groups = {group for same in people for group in same} or {
            group
            for source in self._directory.sources
            for role in ROLES
            if self._admits(query, source, role)
            for group in self._directory.same_people(source, role)
        }
        scopes = [self._scope(group, matches) for group in sorted(groups)]
        if is_anywhere or not scopes:
            scopes.append(Scope())  # every source and role
        keys, similar = self._keys(query.person), self._key.pseudonym(lookalike(query.person))
        # A spreadsheet drops leading zeros, so 00417 covers 417 too, unless 417 is somebody else.
        is_taken = any(s.pseudonym == similar for s in self._sightings(query.person))
        if lookalike(query.person).isdigit() and not is_taken:
            keys.append(similar)
        return {"keys": list(dict.fromkeys(keys)), "scopes": scopes, "lookalike": similar}

    def widened(self, request: Request) -> Request:
        """Extend a request to the sources and roles that have come to name the same people."""
        scopes = list(request.scopes or ())
        for scope in request.scopes or ():
            if not (scope.source and scope.role):
                continue
            names = self._directory.names_of(scope.source)
            for source, role in self._directory.same_people(scope.source, scope.role):
                if all((known.source, known.role) != (source, role) for known in scopes):
                    is_renamed = source in names and role == scope.role
                    added = scope if is_renamed else self._scope((source, role))
                    scopes.append(added.model_copy(update={"source": source}))
        return request.model_copy(update={"scopes": scopes}) if scopes else request

    def _parse(self, value: str) -> list[_Query]:
        """List the ways to read a value, since an id may have a colon of its own."""
        names = {_EVERYWHERE, *self._directory.sources, *filter(None, self._namespaces)}
        queries = []
        for name in sorted(names, key=len, reverse=True):
            if value.startswith(f"{name}:"):
                rest = value.removeprefix(f"{name}:")
                role, _, person = rest.partition(":")
                queries += [_Query(person.strip(), name, known) for known in ROLES if known == role]
                queries.append(_Query(rest.strip(), name))
        return [*queries, _Query(value.strip())]

    def _keys(self, person: str) -> list[str]:
        """List an id's possible pseudonyms. Before format 3 each spelling and namespace had one."""
        namespaces = [None, *sorted(filter(None, self._namespaces))]
        return [self._key.pseudonym(s, name) for name in namespaces for s in spellings(person)]

    def _look_up(self, people: Sequence[str]) -> dict[str | None, list[_Sighting]]:
        """Find these ids and their lookalikes, by pseudonym and by lookalike."""
        workspace, seen = self._context.workspace, dict[str | None, list[_Sighting]]()
        wanted = [k for p in people for k in [*self._keys(p), self._key.pseudonym(lookalike(p))]]
        readers = readers_of_rows(workspace)
        tables = (build.tables.get(name) for build in readers for name in ("index", "set_aside"))
        for table in dict.fromkeys(filter(None, tables)) if wanted else ():
            sightings = (
                scan_index(workspace.store, table)
                .select("source", "file", "line", "identities")
                .explode("identities")
                .unnest("identities")
                .filter(pl.col("pseudonym").is_in(wanted) | pl.col("lookalike").is_in(wanted))
                .unique(["source", "role", "field", "pseudonym"], keep="first", maintain_order=True)
            )
            for entry in sightings.collect().to_dicts():
                # A field may have been declared in the other role since.
                source, field = entry["source"], entry["field"]
                roles = [role for role in ROLES if field in self._directory.fields(source, role)]
                role = entry["role"] if entry["role"] in roles or not roles else roles[0]
                for key in {entry["pseudonym"], entry["lookalike"]}:
                    seen.setdefault(key, []).append(_Sighting(**entry | {"role": role}))
        return seen

    def _sightings(self, person: str) -> list[_Sighting]:
        keys = dict.fromkeys([*self._keys(person), self._key.pseudonym(lookalike(person))])
        return [sighting for key in keys for sighting in self._seen.get(key, [])]

    def _matches(self, query: _Query) -> list[_Sighting]:
        keys = self._keys(query.person)
        return [
            s
            for s in self._sightings(query.person)
            if s.pseudonym in keys and self._is_valid(s) and self._admits(query, s.source, s.role)
        ]

    def _is_valid(self, sighting: _Sighting) -> bool:
        """Whether the id was read from a field that still names the source's people."""
        wrong = wrong_fields(self._readings, self._directory, sighting.source)
        return sighting.role != FORMER and sighting.field not in wrong

    def _admits(self, query: _Query, source: str, role: Role) -> bool:
        """Whether a query may mean somebody in this group. A declared namespace must be named."""
        if query.name is None:
            return is_global(query.person) or not self._directory.namespace(source)
        names = [*self._directory.names_of(source), *self._directory.namespaces(source)]
        return query.name in (_EVERYWHERE, *names) and query.role in (None, role)

    def _scope(self, group: Group, matches: Iterable[_Sighting] = ()) -> Scope:
        source, role = group
        names = self._directory.names_of(source)
        seen = {s.field for s in matches if s.field and s.source in names and s.role == role}
        return Scope(
            source=source,
            role=role,
            fields=tuple(sorted({*self._directory.fields(source, role), *seen})),
            wrong_fields=tuple(sorted(wrong_fields(self._readings, self._directory, source))),
        )

    def _ambiguity_message(self, matches: Sequence[_Sighting]) -> str:
        first = {tuple(self._directory.same_people(s.source, s.role)): s for s in reversed(matches)}
        choices = sorted(
            f"  {s.source}:{s.role}:ID, first in {s.file}, line {s.line}\n" for s in first.values()
        )
        return (
            f"That id belongs to {len(choices)} different people. Name one of them:\n"
            f"{''.join(choices)}If they are all one person, name *:ID. To declare that for good,"
            " give the sources one namespace, or set annotators_are_authors."
        )

    def _refuse_near_match(self, query: _Query) -> None:
        """Raise if a row has the id in another spelling, namespace or field than was asked for."""
        keys = self._keys(query.person)
        for near in self._sightings(query.person):
            location = f"{near.file}, line {near.line}"
            name = self._directory.namespace(near.source) or near.source
            if not self._is_valid(near):
                problem = f"it in {near.field}, which no longer names the people of {near.source}"
            elif near.pseudonym not in keys:
                problem = f"an id of {name} that differs only in case or leading zeros"
            elif query.name is None:
                problem = f"it in the namespace {name}, where it is named {name}:ID"
            else:
                continue
            raise UnclearSubjectError(
                f"No row has that id as it was given, but {location} has {problem}. Correct it or,"
                " to take it as it is in every source, name *:ID."
            )
