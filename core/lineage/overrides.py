"""Remember the `--set`s that built each champion, so that rebuilding it makes the same model.

An erasure and a sensor's run have no command line of their own. They take these overrides, except
any whose setting has been edited in the file since.
"""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from headwater.errors import InputError
from headwater.ledger.entries import BY_HAND, Override
from headwater.lineage.releases import model_specs, releases_of
from headwater.settings.loading import (
    format_overrides,
    load_settings,
    parse_overrides,
    private_part,
)
from headwater.settings.schema import Settings
from headwater.workspace.local import Workspace

# These decide where, when or how strictly a run is carried out, and not what it trains.
_FOR_ONE_RUN = (
    "name", "as_of", "device", "evaluation", "suites", "gate", "checks", "erasure", "schedule",
    "notify", "compute", "storage", "declarations", "unlearned_policy", "forgetting", "worst_case",
)  # fmt: skip


def to_remember(workspace: Workspace, overrides: Mapping[str, Any]) -> dict[str, Override]:
    """Return the overrides that shape a model, by name, in a form that the ledger may hold."""
    lines = {line.partition("=")[0]: line for line in format_overrides(overrides)}
    if not (names := [name for name in lines if name.partition(".")[0] not in _FOR_ONE_RUN]):
        return {}
    in_file = load_settings(workspace.folder)
    return {
        private_part(name) or name: Override(
            assignment=None if private_part(name) else lines[name],
            replaced=_hash_of(workspace, in_file, private_part(name) or name),
        )
        for name in names
    }


def with_champions_overrides(workspace: Workspace, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides that built the champions or else the candidates, and then `given`."""
    in_file, models = load_settings(workspace.folder), model_specs(workspace)
    remembered: dict[str, Override] = {}
    for asset in sorted(models, key="policy".__eq__):  # the policy has the last word on the data
        releases = releases_of(workspace, in_file, asset)
        wanted = releases and (releases[0].champion or releases[0].candidate)
        judged = (r for r in releases if r.candidate == wanted and r.outcome not in BY_HAND)
        for name, override in next((release.overrides for release in judged), {}).items():
            is_for_another = name.partition(".")[0] in models.keys() - {asset}
            if not is_for_another and override.replaced == _hash_of(workspace, in_file, name):
                remembered[name] = override
    repeated = {private_part(line.partition("=")[0]) for line in format_overrides(given)}
    for name in remembered.keys() - repeated:
        if remembered[name].assignment is None:
            raise InputError(
                f"The champion was built with --set {name}, whose value is private and was not"
                " stored. Repeat that --set, or put the setting in headwater.toml."
            )
    assignments = [override.assignment for override in remembered.values() if override.assignment]
    return parse_overrides([*assignments, *format_overrides(given)])


def _hash_of(workspace: Workspace, settings: Settings, name: str) -> str:
    def child(table: Any, key: str) -> Any:
        return table.get(key) if isinstance(table, dict) else table

    methods = {method: table.model_dump(mode="json") for method, table in settings.methods.items()}
    values = settings.model_dump(mode="json") | methods
    return workspace.key.hash("settings", reduce(child, name.split("."), values))
