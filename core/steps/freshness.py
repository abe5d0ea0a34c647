"""Decide whether a step is up to date, and whether its inputs may be used."""

import json
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any, Literal

from headwater.errors import CheckError, HeadwaterError
from headwater.hashing import canonical, digest
from headwater.ledger.entries import Build, CheckRun, Fingerprint
from headwater.steps.contract import Context, Graph, Step, with_ancestors


@dataclass(frozen=True)
class AssetStatus:
    state: Literal["fresh", "stale", "blocked", "missing"]
    reason: str = ""


def fingerprint_of(step: Step, context: Context) -> Fingerprint:
    """Collect all that the step's output would depend on if it ran now."""
    return Fingerprint(
        code=str(step.version),
        libraries=_libraries(step),
        parameters=_json_parameters(step, context),
        inputs={name: context.current(name).version for name in step.inputs},
    )


def changes_since(build: Build, current: Fingerprint, context: Context) -> list[str]:
    """Name all that changed since a build was made. If nothing did, the build can be reused."""
    built, ledger = build.fingerprint, context.workspace.ledger
    changes = _differing_keys(built.inputs, current.inputs)
    # An input's rows can be equal and yet depend on more rows, as when a reviewer confirms a label.
    for name in sorted(current.inputs.keys() & build.ancestors.keys()):
        was_influenced = "consumed" in ledger.build(build.ancestors[name]).tables
        if "consumed" in context.current(name).tables and not was_influenced:
            changes.append(name)
    changes += _differing_keys(built.parameters, current.parameters)
    if str(build.step_version) != current.code:
        changes.append("code")
    if built.libraries is not None:  # formats 1 and 2 recorded none
        changes += _differing_keys(built.libraries, current.libraries or {})
    return list(dict.fromkeys(changes))


def code_key(step: Step, context: Context) -> str:
    """Identify the step's code, as part of the cache key of its finished chunks and shards.

    A project from format 2 keeps the key that it used then, so that its shards are found again.
    """
    builds, libraries = context.workspace.ledger.history(Build, step.name), _libraries(step)
    earlier = [build.fingerprint for build in builds if build.step_version == step.version]
    format_2_keys = [built.code for built in earlier if built.libraries is None]
    if format_2_keys and all(built.libraries in (None, libraries) for built in earlier):
        return format_2_keys[0]
    return digest([step.name, str(step.version), libraries])


def checks_hash(step: Step, context: Context) -> str:
    """Hash all that the results of a step's checks depend on, besides the output."""
    versions = {check.name: check.version for check in step.checks}
    return digest([context.settings.checks.model_dump(), versions])


def asset_statuses(graph: Graph, context: Context) -> dict[str, AssetStatus]:
    statuses: dict[str, AssetStatus] = {}
    for step in graph.values():
        inputs = {name: statuses[name] for name in step.inputs}
        statuses[step.name] = _status_of(step, context, inputs)
    return statuses


def require_sound(
    graph: Graph, context: Context, assets: tuple[str, ...], action: str, checks: bool = True
) -> None:
    """Raise CheckError if these assets or their ancestors failed a check or may hold barred rows.

    This reads the ledger and not the run, so launching one asset alone bypasses nothing. With
    `checks=False`, the last good versions may be used although a newer one failed.
    """
    steps = with_ancestors(graph, assets)
    for step in steps:
        check_run = context.workspace.ledger.latest(CheckRun, step.name)
        if checks and check_run and check_run.failures:
            raise CheckError(f"Refusing to {action}: {check_run.failure_messages[0]}")
    restricted: set[str] = set()  # the steps that enforce restrictions, and their descendants
    for step in steps:
        restricted_inputs = restricted.intersection(step.inputs)
        if _predates_restrictions(step, context, restricted_inputs):
            raise CheckError(
                f"Refusing to {action}: {step.name} is out of date, and may hold rows that must not"
                " be used. `headwater run` brings it up to date."
            )
        if step.binding or restricted_inputs:
            restricted.add(step.name)


def _predates_restrictions(step: Step, context: Context, restricted_inputs: set[str]) -> bool:
    """Return whether the step's current version was built under other restrictions than today's."""
    built = context.current(step.name).fingerprint
    if any(context.current(name).version != built.inputs.get(name) for name in restricted_inputs):
        return True
    if step.binding:
        return built.parameters != _json_parameters(step, context)
    if "restrictions" in built.parameters:  # it reads rows from outside the graph
        in_force = _json_parameters(step, context).get("restrictions")
        return bool(built.parameters["restrictions"] != in_force)
    return False


def _json_parameters(step: Step, context: Context) -> dict[str, Any]:
    """Return a step's parameters as they would read back from the ledger."""
    return dict(json.loads(canonical(step.parameters(context))))


def _libraries(step: Step) -> dict[str, str]:
    return {name: _minor_version(name) for name in step.libraries}


@cache
def _minor_version(library: str) -> str:
    try:
        return ".".join(metadata.version(library).split(".")[:2])
    except metadata.PackageNotFoundError:  # the step's `prepare` names the extra to install
        return "missing"


def _status_of(step: Step, context: Context, inputs: dict[str, AssetStatus]) -> AssetStatus:
    check_run = context.workspace.ledger.latest(CheckRun, step.name)
    if check_run and check_run.failures:
        return AssetStatus("blocked", check_run.failure_messages[0])
    for name, status in inputs.items():
        if status.state == "blocked":
            return AssetStatus("blocked", f"{name} is blocked")
    if check_run is None:
        return AssetStatus("missing", "never run")
    for name, status in inputs.items():
        if status.state != "fresh":
            return AssetStatus("stale", f"{name} is {status.state}")
    try:
        fingerprint = fingerprint_of(step, context)
    except HeadwaterError as error:
        return AssetStatus("blocked", str(error))
    build = context.workspace.ledger.build(check_run.build)
    if not context.workspace.store.has(build.namespace, build.version):
        return AssetStatus("stale", "its stored object is gone")
    if not step.is_in_place(context):
        return AssetStatus("stale", "its files outside the store are not in place")
    if build.carried_over:
        return AssetStatus("stale", "an erasure left it without retraining")
    changes = changes_since(build, fingerprint, context)
    if check_run.thresholds != checks_hash(step, context):
        changes.append("checks")
    if changes:
        return AssetStatus("stale", f"changed: {', '.join(changes)}")
    return AssetStatus("fresh")


def _differing_keys(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [name for name in old | new if old.get(name) != new.get(name)]
