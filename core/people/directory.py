"""Which sources and roles name the same people.

The id 17 is one person among a source's authors, another among its annotators, and a third in
another source. They are the same only where the settings say so, or where a source was renamed.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar

from headwater.ledger.entries import Build
from headwater.people.fields import FIELD_SETTINGS, field_name
from headwater.people.ids import ROLES, Role
from headwater.settings.schema import Settings
from headwater.workspace.local import Workspace

Member = TypeVar("Member", bound=Hashable)
Group = tuple[str, Role]  # a source's authors, or its annotators

CORRECTIONS = "relabel.corrections"  # the source that reviewers' decisions count as

_EMPTY_FILE = hashlib.sha256().hexdigest()


class Directory:
    """Every source that the project has or ever had."""

    def __init__(
        self, workspace: Workspace, settings: Settings, new_files: Iterable[Mapping[str, Any]] = ()
    ) -> None:
        """`new_files` have the `source`, `path` and `sha256` of files that are about to be read."""
        builds = list(workspace.ledger.history(Build))[::-1]
        raws = [build for build in builds if build.asset == "raw"]
        present = {name: source.model_dump() for name, source in settings.sources.items()}
        self.declared = present | _tables(settings)
        self._eras = [*(raw.fingerprint.parameters["sources"] for raw in raws), self.declared]
        former_tables: dict[str, dict[str, Any]] = {
            name: {"namespace": namespace}
            for build in builds
            for name, namespace in build.sources.items()
        }
        self._latest: dict[str, dict[str, Any]] = former_tables
        for era in self._eras:
            self._latest |= era

        # Two names are one source if they were given the same path, or read the same file.
        places = [(name, path) for era in self._eras for name in era for path in _paths(era[name])]
        for file in [*(file for raw in raws for file in raw.details["files"]), *new_files]:
            places.append((file["source"], file["path"]))
            places += [(file["source"], file["sha256"])] * (file["sha256"] != _EMPTY_FILE)
        self._names = _connected(places)
        self._groups = _connected(
            ((name, role), label)
            for name in self._latest
            for role in ROLES
            for label in self._labels(name, role)
        )

    @property
    def sources(self) -> list[str]:
        return list(self._latest)

    def names_of(self, source: str) -> list[str]:
        """List every name that a source has had, this one included."""
        return sorted(self._names.get(source, {source}))

    def former_names(self, source: str) -> list[str]:
        """List the names that a source was renamed from or to. Two that stood together are not."""
        together = {name for era in self._eras if source in era for name in era}
        return [name for name in self.names_of(source) if name not in together | {source}]

    def same_people(self, source: str, role: Role) -> list[Group]:
        """List the groups in which an id means the same person as in this one."""
        return sorted(self._groups.get((source, role), {(source, role)}))

    def namespace(self, source: str) -> str | None:
        """Return the namespace that is declared for a source, under its present name."""
        return self._settings_of(source).get("namespace")

    def namespaces(self, source: str) -> set[str | None]:
        """Return every namespace that a source's pseudonyms may have been made under."""
        return {None, *(declared.get("namespace") for declared in self._declarations(source))}

    def fields(self, source: str, role: Role) -> list[str]:
        """List the fields that are declared to name a source's people in this role."""
        return list(map(field_name, self._settings_of(source).get(FIELD_SETTINGS[role], [])))

    def fields_ever(self, source: str) -> set[str]:
        """Return every field that has been declared to name a source's people."""
        declarations = self._declarations(source)
        each = (d.get(setting, []) for d in declarations for setting in FIELD_SETTINGS.values())
        return {field_name(field) for fields in each for field in fields}

    def may_replace(self, source: str) -> list[str]:
        """List the sources that are gone and that this one could be, moved and renamed."""
        known = {name for era in self._eras if source in era for name in era}
        known = {other for name in known for other in self.names_of(name)}
        gone = [name for name, declared in self._latest.items() if _paths(declared)]
        return [] if self.namespace(source) else [name for name in gone if name not in known]

    def _declarations(self, source: str) -> list[Mapping[str, Any]]:
        return [era[name] for era in self._eras for name in self.names_of(source) if name in era]

    def _settings_of(self, source: str) -> Mapping[str, Any]:
        present = (name for name in [source, *self.names_of(source)] if name in self.declared)
        return self._latest.get(next(present, source), {})

    def _labels(self, source: str, role: Role) -> list[Hashable]:
        """Groups that share a label name the same people. A source's name is its namespace."""
        labels: list[Hashable] = [(name, role) for name in self.names_of(source)]
        if namespace := self.namespace(source):
            labels.append((namespace, role))
        one_field = set(self.fields(source, "author")) & set(self.fields(source, "annotator"))
        if one_field or self._settings_of(source).get("annotators_are_authors"):
            labels.append((source, "author"))
        return labels


def _tables(settings: Settings) -> dict[str, dict[str, Any]]:
    """Return the sources that go through no data stage: scorers' tables, and the corrections."""
    own = settings.method_sources.items()
    tables: dict[str, dict[str, Any]] = {name: {"namespace": s.namespace} for name, s in own}
    if settings.relabel.corrections:
        tables[CORRECTIONS] = {}
    return tables


def _paths(source: Mapping[str, Any]) -> list[str]:
    return list(source.get("path", []))


def _connected(labelled: Iterable[tuple[Member, Hashable]]) -> dict[Member, set[Member]]:
    """Map each member to all that it is linked with, directly or not, by shared labels."""
    by_label: dict[Hashable, set[Member]] = defaultdict(set)
    for member, label in labelled:
        by_label[label].add(member)
    components: dict[Member, set[Member]] = {}
    for members in by_label.values():
        merged = members.union(*(components.get(member, ()) for member in members))
        components |= dict.fromkeys(merged, merged)
    return components
