"""Free what nothing refers to. The ledger stays, and so does the record of each row's fate."""

from typing import Any, get_args

import polars as pl

from headwater.artifacts import Artifact
from headwater.audit.erasure.survey import history_tables
from headwater.audit.mart_inputs import current_builds
from headwater.errors import InputError
from headwater.ledger.entries import Build, Export, Purge, Release, Removed
from headwater.restrictions import upstream_of
from headwater.steps.contract import Context
from headwater.store import Shelf


def collect_garbage(context: Context, keep: int | None, dry_run: bool) -> dict[str, Any]:
    """The caller holds the project's lock."""
    workspace, store, ledger = context.workspace, context.workspace.store, context.workspace.ledger
    if keep is not None and keep < 0:
        raise InputError("The number of registry versions to keep cannot be negative.")
    if ledger.requests("erasing"):
        raise InputError("An erasure was interrupted. Complete it first, with `headwater erase`.")
    registered, retired = _registry(context, keep)
    needed = _needed(context, {version.tags.get("headwater.version") for version in registered})
    kept = history_tables(workspace) | {found for build in needed for found in build.objects}
    kept |= {("parts", name) for build in current_builds(context) for name in build.parts}
    # A mention is found by its text, so whatever a model or an export holds must stay searchable.
    exported = [ledger.build(export.build) for export in ledger.history(Export)]
    raws = [
        b for own in [*needed, *exported] for b in upstream_of(workspace, own) if b.topic == "raw"
    ]
    kept |= {("snapshots", file["snapshot"]) for raw in raws for file in raw.details["files"]}

    builds = list(ledger.history(Build))
    makers = {found: build.topic for build in builds for found in build.objects}
    objects = [
        Removed(shelf=shelf, name=name, asset=makers.get((shelf, name)))
        for shelf in get_args(Shelf)
        for name in store.names(shelf)
        if (shelf, name) not in kept
    ]
    in_use = set(map(Artifact.of, registered))
    artifacts = [
        own
        for build in builds
        for own in workspace.artifacts.of_run(build.mlflow_run_id)
        if own not in in_use and ((build.shelf, build.version) not in kept or own.is_folder)
    ]
    freed = store.size((o.shelf, o.name) for o in objects) + workspace.artifacts.size(artifacts)
    versions = [(version.name, str(version.version)) for version in retired]
    if (objects or artifacts or versions) and not dry_run:
        entry = Purge(topic="gc", requests=[], objects=objects, registered=versions)
        ledger.append(entry.model_copy(update={"cache_entries": _forget_orphans(context, raws)}))
        with workspace.registry_locked():
            for name, number in versions:
                context.tracker.client.delete_model_version(name, number)
        for artifact in artifacts:
            workspace.artifacts.delete(artifact)
        for own in objects:
            store.delete(own.shelf, own.name)
    if not dry_run:
        workspace.scrub()
    return {
        "objects": [{"kind": o.shelf, "asset": o.asset, "version": o.name} for o in objects],
        "registry": [{"name": name, "version": number} for name, number in versions],
        "bytes": freed,
        "dry_run": dry_run,
    }


def _registry(context: Context, keep: int | None) -> tuple[list[Any], list[Any]]:
    """The versions that stay, and those that go. The champion's rival stays, to roll back to."""
    client = context.tracker.client
    last = {
        own.candidate.name: own for own in list(context.workspace.ledger.history(Release))[::-1]
    }
    versions = sorted(context.tracker.model_versions(), key=lambda own: -int(own.version))
    retired = []
    for name, release in last.items() if keep is not None else ():
        roles = filter(None, [release.candidate, release.champion, release.predecessor])
        held = {own.registry_version for own in roles}
        older = [own for own in versions if own.name == name][keep:]
        held |= (
            {str(n) for n in client.get_registered_model(name).aliases.values()} if older else set()
        )
        retired += [own for own in older if str(own.version) not in held]
    return [own for own in versions if own not in retired], retired


def _needed(context: Context, registered: set[str]) -> list[Build]:
    """Current and newest versions, registered models and their evaluations, and all behind them."""
    ledger = context.workspace.ledger
    builds = list(ledger.history(Build))
    releases = list(ledger.history(Release))
    roots = current_builds(context) + list({b.topic: b for b in builds[::-1]}.values())
    roots += [
        ledger.build(r.candidate.build) for r in releases if r.candidate.version in registered
    ]
    last = {own.candidate.name: own for own in releases[::-1]}.values()
    roots += [ledger.build(own.build) for r in last for own in (r.champion, r.predecessor) if own]
    evaluations = (build for build in builds[::-1] if build.topic == "evaluation")
    latest = {version: b for b in evaluations for version in b.recipe.inputs.values()}
    roots += [latest[version] for version in registered & latest.keys()]
    return [build for root in roots for build in upstream_of(context.workspace, root)]


def _forget_orphans(context: Context, kept: list[Build]) -> int:
    """Cached values of rows whose text is going: no later erasure could find them by a mention."""
    store, ledger = context.workspace.store, context.workspace.ledger
    staying = {raw.tables["index"] for raw in kept}
    going = {raw.tables["index"] for raw in ledger.history(Build, "raw")} - staying
    if not (going and staying):
        return 0
    old, new = (
        pl.concat(store.scan("tables", n).select("id") for n in own) for own in (going, staying)
    )
    orphans = old.unique().join(new, on="id", how="anti").collect()["id"]
    return context.workspace.cache.forget(orphans) if len(orphans) else 0
