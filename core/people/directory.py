"""Which sources and roles name the same people.

The id 17 is one person among a source's authors, another among its annotators, and a third in
another source. They are the same only where the settings say so, or where a source was renamed.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from itertools import product
from typing import Any, TypeVar

from headwater.ledger.entries import Build
from headwater.people.fields import FIELD_SETTINGS, field_name
from headwater.people.ids import ROLES, Role
from headwater.settings.schema import Settings
from headwater.workspace.local import Workspace

Member = TypeVar("Member", bound=Hashable)
Group = tuple[str, Role]  # a source's authors, or its annotators
Config = dict[str, dict[str, Any]]  # each source's settings, by its name

CORRECTIONS = "relabel.corrections"  # the source that reviewers' decisions count as

_EMPTY_FILE = hashlib.sha256().hexdigest()


class Directory:
    """Every source that the project has or ever had, and which of them name the same people."""

    def __init__(
        self, workspace: Workspace, settings: Settings, new_files: Iterable[Mapping[str, Any]] = ()
    ) -> None:
        """Read the ledger. `new_files` have the `source`, `path` and `sha256` of unread files."""
        builds = list(workspace.ledger.history(Build))[::-1]
        raws = [build for build in builds if build.asset == "raw"]
        present = {name: source.model_dump() for name, source in settings.sources.items()}
        self.declared = present | _sources_outside_graph(settings)
        # The sources' settings at each build of `raw`, oldest first, and then today's.
        self._configs = [*(raw.fingerprint.parameters["sources"] for raw in raws), self.declared]
        outside = dict(pair for build in builds for pair in build.sources.items())
        self._latest: Config = {name: {"namespace": outside[name]} for name in outside}
        for config in self._configs:
            self._latest |= config

        # Two names are one source if they were given the same path, or read the same file.
        sources = (declaration for config in self._configs for declaration in config.items())
        links = [
            (name, path + (source.get("query") or ""))  # one database may hold many sources
            for name, source in sources
            for path in source.get("path", [])
        ]
        for file in [*(file for raw in raws for file in raw.details["files"]), *new_files]:
            if not self._latest.get(file["source"], {}).get("query"):
                links.append((file["source"], file["path"]))
                if file["sha256"] != _EMPTY_FILE:
                    links.append((file["source"], file["sha256"]))
        self._names = _connected_components(links)
        groups = product(self._latest, ROLES)
        labelled = ((group, label) for group in groups for label in self._labels(*group))
        self._groups = _connected_components(labelled)

    @property
    def sources(self) -> list[str]:
        return list(self._latest)

    def names_of(self, source: str) -> list[str]:
        """List every name that a source has had, this one included."""
        return sorted(self._names.get(source, {source}))

    def former_names(self, source: str) -> list[str]:
        """List the names that a source was renamed from or to, except any declared beside it."""
        concurrent = self._declared_beside(source) | {source}
        return [name for name in self.names_of(source) if name not in concurrent]

    def same_people(self, source: str, role: Role) -> list[Group]:
        """List the groups in which an id means the same person as in this one."""
        return sorted(self._groups.get((source, role), {(source, role)}))

    def namespace(self, source: str) -> str | None:
        """Return the namespace that is declared for a source, under its present name."""
        return self._settings_of(source).get("namespace")

    def namespaces(self, source: str) -> set[str | None]:
        """Return every namespace that a source's pseudonyms may have been made under."""
        return {None, *(declared.get("namespace") for declared in self._settings_ever(source))}

    def fields(self, source: str, role: Role) -> list[str]:
        """List the fields that are declared to name a source's people in this role."""
        return list(map(field_name, self._settings_of(source).get(FIELD_SETTINGS[role], [])))

    def fields_ever(self, source: str) -> set[str]:
        """Return every field that has been declared to name a source's people."""
        pairs = product(self._settings_ever(source), FIELD_SETTINGS.values())
        return {field_name(path) for declared, key in pairs for path in declared.get(key, [])}

    def may_replace(self, source: str) -> list[str]:
        """List the sources that are gone and that this one could be, moved and renamed."""
        known = {alias for name in self._declared_beside(source) for alias in self.names_of(name)}
        with_files = [name for name, declared in self._latest.items() if declared.get("path")]
        return [] if self.namespace(source) else [name for name in with_files if name not in known]

    def _declared_beside(self, source: str) -> set[str]:
        return {name for config in self._configs if source in config for name in config}

    def _settings_ever(self, source: str) -> list[Mapping[str, Any]]:
        """List all the settings that a source has had, under any of its names, oldest first."""
        names = self.names_of(source)
        return [config[name] for config in self._configs for name in names if name in config]

    def _settings_of(self, source: str) -> Mapping[str, Any]:
        present = (name for name in [source, *self.names_of(source)] if name in self.declared)
        return self._latest.get(next(present, source), {})

    def _labels(self, source: str, role: Role) -> list[Hashable]:
        """List a group's labels. Groups that share one name the same people."""
        labels: list[Hashable] = [(name, role) for name in self.names_of(source)]
        if namespace := self.namespace(source):
            labels.append((namespace, role))
        shared_fields = set(self.fields(source, "author")) & set(self.fields(source, "annotator"))
        if shared_fields or self._settings_of(source).get("annotators_are_authors"):
            labels.append((source, "author"))
        return labels


def _sources_outside_graph(settings: Settings) -> Config:
    """Return the sources that pass through no data stage: those of methods, and the corrections."""
    sources = settings.method_sources.items()
    declared = {name: {"namespace": source.namespace} for name, source in sources}
    return declared | ({CORRECTIONS: {}} if settings.relabel.corrections else {})


def _connected_components(labelled: Iterable[tuple[Member, Hashable]]) -> dict[Member, set[Member]]:
    """Map each member to all that it is linked with, directly or not, by shared labels."""
    by_label: dict[Hashable, set[Member]] = defaultdict(set)
    for member, label in labelled:
        by_label[label].add(member)
    components: dict[Member, set[Member]] = {}
    for members in by_label.values():
        merged = members.union(*(components.get(member, ()) for member in members))
        components |= dict.fromkeys(merged, merged)
    return components
