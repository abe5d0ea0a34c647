"""Free what nothing refers to. The ledger stays, and so does the record of each row's fate."""

from typing import Any, get_args

import polars as pl

from headwater.audit.erasure.survey import history_tables
from headwater.audit.inventory import Inventory, RegistryVersion
from headwater.audit.mart_inputs import current_builds
from headwater.audit.matching import snapshots_under
from headwater.errors import InputError
from headwater.ledger.entries import Build, Export, Purge, Release, Removed
from headwater.lineage.restrictions import upstream_of
from headwater.steps.contract import Context
from headwater.storage.store import Namespace


def collect_garbage(context: Context, keep: int | None, dry_run: bool) -> dict[str, Any]:
    """The caller holds the project's lock."""
    workspace, store, ledger = context.workspace, context.workspace.store, context.workspace.ledger
    if keep is not None and keep < 0:
        raise InputError("The number of registry versions to keep cannot be negative.")
    if ledger.requests("erasing"):
        raise InputError("An erasure was interrupted. Complete it first, with `headwater erase`.")
    inventory = Inventory(context)
    registered, retired = _registry(context, inventory, keep)
    needed = _needed(context, {version.weights for version in registered if version.weights})
    kept = history_tables(workspace) | {found for build in needed for found in build.objects}
    kept |= {("parts", name) for build in current_builds(context) for name in build.intermediates}
    # A mention is found by its text, so whatever a model or an export holds must stay searchable.
    exported = [ledger.build(export.build) for export in ledger.history(Export)]
    raws = [
        b for own in [*needed, *exported] for b in upstream_of(workspace, own) if b.asset == "raw"
    ]
    kept |= {("snapshots", file["snapshot"]) for raw in raws for file in raw.details["files"]}
    # A hold keeps its rows, and an open erasure needs its own to recognize their copies.
    protected = snapshots_under(context, ledger.requests("open"))
    kept |= {("snapshots", name) for name in protected}
    raws += [
        raw
        for raw in ledger.history(Build, "raw")
        if any(file["snapshot"] in protected for file in raw.details["files"])
    ]

    builds = list(ledger.history(Build))
    makers = {found: build.asset for build in builds for found in build.objects}
    objects = [
        Removed(namespace=namespace, name=name, asset=makers.get((namespace, name)))
        for namespace in get_args(Namespace)
        for name in store.names(namespace)
        if (namespace, name) not in kept
    ]
    in_use = {version.files for version in registered}
    kept_runs = {
        build.mlflow_run_id for build in builds if (build.namespace, build.version) in kept
    }
    artifacts = [
        folder
        for folder in inventory.models
        if folder not in in_use and folder.run_id in inventory.run_ids
    ]
    artifacts += [report for report in inventory.reports if report.run_id not in kept_runs]
    freed = store.size((o.namespace, o.name) for o in objects) + workspace.artifacts.size(artifacts)
    versions = [(version.name, version.number) for version in retired]
    if (objects or artifacts or versions) and not dry_run:
        entry = Purge(cause="gc", requests=[], objects=objects, registered=versions)
        ledger.append(entry.model_copy(update={"cache_entries": _forget_orphans(context, raws)}))
        with workspace.registry_locked():
            for name, number in versions:
                context.tracker.client.delete_model_version(name, number)
        for artifact in artifacts:
            workspace.artifacts.delete(artifact)
        for own in objects:
            store.delete(own.namespace, own.name)
    if not dry_run:
        workspace.scrub()
    return {
        "objects": [{"kind": o.namespace, "asset": o.asset, "version": o.name} for o in objects],
        "registry": [{"name": name, "version": number} for name, number in versions],
        "bytes": freed,
        "dry_run": dry_run,
    }


def _registry(
    context: Context, inventory: Inventory, keep: int | None
) -> tuple[list[RegistryVersion], list[RegistryVersion]]:
    """Split the registry into the versions that stay and those that go.

    Only what a release registered can go. The champion's rival stays, to roll back to.
    """
    releases = list(context.workspace.ledger.history(Release))[::-1]
    ours = {(r.candidate.name, r.candidate.registry_version, r.candidate.version) for r in releases}
    versions = sorted(inventory.versions, key=lambda version: -int(version.number))
    retired = []
    for name, release in (
        {r.candidate.name: r for r in releases}.items() if keep is not None else ()
    ):
        roles = filter(None, [release.candidate, release.champion, release.predecessor])
        held = {model.registry_version for model in roles}
        older = [v for v in versions if v.name == name and (name, v.number, v.weights) in ours][
            keep:
        ]
        if older:
            held |= set(
                map(str, context.tracker.client.get_registered_model(name).aliases.values())
            )
        retired += [version for version in older if version.number not in held]
    return [version for version in versions if version not in retired], retired


def _needed(context: Context, registered: set[str]) -> list[Build]:
    """Current and newest versions, registered models and their evaluations, and all behind them."""
    ledger = context.workspace.ledger
    builds = list(ledger.history(Build))
    releases = list(ledger.history(Release))
    roots = current_builds(context) + list({b.asset: b for b in builds[::-1]}.values())
    roots += [
        ledger.build(r.candidate.build) for r in releases if r.candidate.version in registered
    ]
    last = {own.candidate.name: own for own in releases[::-1]}.values()
    roots += [ledger.build(own.build) for r in last for own in (r.champion, r.predecessor) if own]
    evaluations = (build for build in builds[::-1] if build.asset == "evaluation")
    latest = {version: b for b in evaluations for version in b.fingerprint.inputs.values()}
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
