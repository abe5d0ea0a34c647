"""Whether a step is up to date, and whether its inputs may be used."""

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
    return Fingerprint(
        code=str(step.version),
        libraries={name: _minor_version(name) for name in step.libraries},
        parameters=_parameters(step, context),
        inputs={name: context.current(name).version for name in step.inputs},
    )


def changes_since(build: Build, now: Fingerprint, context: Context) -> list[str]:
    """Name all that differs from when a build was made. If nothing does, it can be reused."""
    then, ledger = build.fingerprint, context.workspace.ledger
    # The same rows may since have been shaped by others, as when a reviewer confirmed a label.
    newly_influenced = [
        name
        for name in now.inputs.keys() & build.ancestors.keys()
        if "consumed" in context.current(name).tables
        and "consumed" not in ledger.build(build.ancestors[name]).tables
    ]
    changes = [
        *_differing(then.inputs, now.inputs),
        *sorted(newly_influenced),
        *_differing(then.parameters, now.parameters),
        *["code"] * (str(build.step_version) != now.code),
        *(_differing(then.libraries, now.libraries or {}) if then.libraries is not None else ()),
    ]
    return list(dict.fromkeys(changes))


def thresholds_of(step: Step, context: Context) -> str:
    """Hash all that the results of a step's checks depend on, besides the output."""
    versions = {check.name: check.version for check in step.checks}
    return digest([context.settings.checks.model_dump(), versions])


def asset_statuses(graph: Graph, context: Context) -> dict[str, AssetStatus]:
    found: dict[str, AssetStatus] = {}
    for step in graph.values():
        found[step.name] = _status(step, context, {name: found[name] for name in step.inputs})
    return found


def require_sound(
    graph: Graph, context: Context, assets: tuple[str, ...], doing: str, checks: bool = True
) -> None:
    """Refuse to go on from assets that failed a check, or that a restriction has not reached.

    This reads the ledger and not the run, so launching one asset alone bypasses nothing. Without
    `checks`, the last good versions may be used although a newer one failed.
    """
    steps = with_ancestors(graph, assets)
    for step in steps:
        check_run = context.workspace.ledger.latest(CheckRun, step.name)
        if checks and check_run and check_run.failures:
            raise CheckError(f"Refusing to {doing}: {_failure(check_run)}")
    bound: set[str] = set()  # binding steps, and all that descend from one
    for step in steps:
        fingerprint = context.current(step.name).fingerprint
        behind = any(
            context.current(n).version != fingerprint.inputs.get(n) for n in bound & {*step.inputs}
        )
        if step.binding or bound & {*step.inputs}:
            bound.add(step.name)
        if "restrictions" in fingerprint.parameters:  # it reads some rows for itself
            in_force = _parameters(step, context).get("restrictions")
            behind |= fingerprint.parameters["restrictions"] != in_force
        if behind or (step.binding and fingerprint.parameters != _parameters(step, context)):
            raise CheckError(
                f"Refusing to {doing}: {step.name} is out of date, and may hold rows that must not"
                " be used. `headwater run` brings it up to date."
            )


def _parameters(step: Step, context: Context) -> dict[str, Any]:
    """A step's parameters as they read back from the ledger."""
    return dict(json.loads(canonical(step.parameters(context))))


@cache
def _minor_version(library: str) -> str:
    try:
        return ".".join(metadata.version(library).split(".")[:2])
    except metadata.PackageNotFoundError:  # the step's `prepare` names the extra to install
        return "missing"


def _failure(check_run: CheckRun) -> str:
    result = check_run.failures[0]
    return f"{check_run.asset} failed the check {result.check}. {result.message}"


def _status(step: Step, context: Context, inputs: dict[str, AssetStatus]) -> AssetStatus:
    check_run = context.workspace.ledger.latest(CheckRun, step.name)
    if check_run and check_run.failures:
        return AssetStatus("blocked", _failure(check_run))
    for name, status in inputs.items():
        if status.state == "blocked":
            return AssetStatus("blocked", f"{name} is blocked")
    if check_run is None:
        return AssetStatus("missing", "never run")
    for name, status in inputs.items():
        if status.state != "fresh":
            return AssetStatus("stale", f"{name} is {status.state}")
    try:
        now = fingerprint_of(step, context)
    except HeadwaterError as error:
        return AssetStatus("blocked", str(error))
    build = context.workspace.ledger.build(check_run.build)
    if not context.workspace.store.has(build.namespace, build.version):
        return AssetStatus("stale", "its stored object is gone")
    if build.carried_over:
        return AssetStatus("stale", "an erasure left it without retraining")
    changes = changes_since(build, now, context)
    changes += ["checks"] * (check_run.thresholds != thresholds_of(step, context))
    return (
        AssetStatus("stale", f"changed: {', '.join(changes)}") if changes else AssetStatus("fresh")
    )


def _differing(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [name for name in then | now if then.get(name) != now.get(name)]
