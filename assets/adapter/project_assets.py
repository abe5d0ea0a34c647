"""Observable assets for what lies upstream of the graph: files, settings and requests.

Dagster calls an asset unsynced only if a direct parent has a new version. So every step also
depends on `changes`, whose version stands for all that `headwater status` finds out of date.
"""

from collections.abc import Iterator, Mapping

import dagster as dg

from headwater.assets.adapter.names import Names
from headwater.assets.steps.raw import Raw
from headwater.audit.requests import pending_requests
from headwater.errors import HeadwaterError
from headwater.hashing import digest
from headwater.ledger.entries import Build
from headwater.lineage.restrictions import Restrictions
from headwater.steps.contract import Context
from headwater.steps.freshness import AssetStatus

SOURCE_FILES, SETTINGS, REQUESTS, CHANGES = (
    dg.AssetKey(["project", name]) for name in ("source_files", "settings", "requests", "changes")
)
DATA_VERSION = "dagster/data_version"

_NO_CHANGES = "none"
_READ_BY = {"raw": [SOURCE_FILES], "unlearned": [REQUESTS]}
_DESCRIPTIONS = {
    SOURCE_FILES: "The files, tables and traces that the sources name.",
    SETTINGS: "The project's headwater.toml.",
    REQUESTS: "Privacy requests, withdrawn sources and retention periods.",
    CHANGES: "What `headwater status` finds out of date, and why.",
}


def project_specs(names: Names) -> list[dg.AssetSpec]:
    causes = [names.key(key) for key in (SOURCE_FILES, SETTINGS, REQUESTS)]
    return [
        dg.AssetSpec(
            names.key(key),
            deps=causes if key == CHANGES else [],
            description=description,
            group_name=names.of("project"),
        )
        for key, description in _DESCRIPTIONS.items()
    ]


def project_parents(step: str) -> list[dg.AssetKey]:
    return [*_READ_BY.get(step, ()), CHANGES]


def versions_read_by(build: Build) -> dict[dg.AssetKey, str]:
    """Return the versions that a build's project parents have while it is up to date."""
    parameters = build.fingerprint.parameters
    return {
        SOURCE_FILES: digest(parameters.get("files")),
        REQUESTS: digest(parameters),
        CHANGES: _NO_CHANGES,
    }


def observe(
    context: Context, statuses: Mapping[str, AssetStatus]
) -> Iterator[tuple[dg.AssetKey, str, str]]:
    """Yield each asset's key, its version now, and a summary in Markdown."""
    workspace, settings = context.workspace, context.settings
    try:
        files = Raw().parameters(context)["files"]
        yield SOURCE_FILES, digest(files), f"Sources: {len(files)}."
    except HeadwaterError as error:
        yield SOURCE_FILES, "unreadable", str(error)
    # It is keyed, since settings may hold names.
    yield SETTINGS, workspace.key.hash("settings", repr(settings)), f"The project {settings.name}."
    waiting = pending_requests(workspace)
    in_force = Restrictions.in_force(workspace, settings).summary()
    yield REQUESTS, digest(in_force), f"Open requests: {len(waiting):,}."
    due = [
        f"- **{name}** is {status.state}: {status.reason}"
        for name, status in statuses.items()
        if status.state != "fresh"
    ]
    yield CHANGES, digest(due) if due else _NO_CHANGES, "\n".join(due) or "Everything is fresh."
