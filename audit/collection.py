"""Garbage collection: delete the stored objects and registry versions that nothing needs.

The ledger stays, and so do the tables that record each row's fate.
"""

from typing import get_args

import polars as pl

from headwater.audit import Json
from headwater.audit.deployments import standing_exports
from headwater.audit.erasure.survey import history_tables
from headwater.audit.inventory import Inventory, RegistryVersion
from headwater.audit.mart_inputs import current_builds
from headwater.audit.matching import snapshots_under
from headwater.audit.readings import snapshots_of
from headwater.audit.versions import latest_releases
from headwater.errors import InputError
from headwater.ledger.entries import Build, Purge, Registered, Release, Removed
from headwater.lineage.restrictions import upstream_of
from headwater.steps.contract import Context
from headwater.storage.store import Namespace


def collect_garbage(context: Context, keep: int | None, dry_run: bool) -> Json:
    """Delete what nothing needs, and report it. The caller holds the project's lock."""
    workspace, store, ledger = context.workspace, context.workspace.store, context.workspace.ledger
    if keep is not None and keep < 0:
        raise InputError("The number of registry versions to keep cannot be negative.")
    if ledger.requests("erasing"):
        raise InputError("An erasure was interrupted. Complete it first, with `headwater erase`.")
    inventory = Inventory(context)
    retired = [] if keep is None else _retired_versions(context, inventory, keep)
    registered = [version for version in inventory.versions if version not in retired]
    needed = _needed_builds(context, {version.weights for version in registered if version.weights})
    kept = history_tables(workspace) | {key for build in needed for key in build.objects}
    kept |= {("parts", name) for build in current_builds(context) for name in build.intermediates}
    # A mention is found by its text, so whatever a model or an export holds must stay searchable.
    roots = [*needed, *(ledger.build(export.build) for export in standing_exports(workspace))]
    raws = [raw for root in roots for raw in upstream_of(workspace, root) if raw.asset == "raw"]
    kept |= {("snapshots", name) for raw in raws for name in snapshots_of(raw)}
    # A hold keeps its rows, and an open erasure needs its rows to recognize their copies.
    protected = snapshots_under(context, ledger.requests("open"))
    kept |= {("snapshots", name) for name in protected}
    raws += [raw for raw in ledger.history(Build, "raw") if protected & snapshots_of(raw)]

    builds = list(ledger.history(Build))
    assets = {key: build.asset for build in builds for key in build.objects}
    objects = [
        Removed(namespace=namespace, name=name, asset=assets.get((namespace, name)))
        for namespace in get_args(Namespace)
        for name in store.names(namespace)
        if (namespace, name) not in kept
    ]
    in_use = {version.files for version in registered}
    kept_runs = {b.mlflow_run_id for b in builds if (b.namespace, b.version) in kept}
    packaged = (folder for folder in inventory.models if folder.run_id in inventory.run_ids)
    artifacts = [folder for folder in packaged if folder not in in_use]
    artifacts += [report for report in inventory.reports if report.run_id not in kept_runs]
    freed = store.size((o.namespace, o.name) for o in objects) + inventory.artifacts.size(artifacts)
    versions = [(version.name, version.number) for version in retired]
    if (objects or artifacts or versions) and not dry_run:
        entry = Purge(cause="gc", requests=[], objects=objects, registered=versions)
        ledger.append(entry.model_copy(update={"cache_entries": _forget_orphans(context, raws)}))
        with workspace.registry_locked():
            for name, number in versions:
                context.tracker.client.delete_model_version(name, number)
        for artifact in artifacts:
            inventory.artifacts.delete(artifact)
        for run_id in {artifact.run_id for artifact in artifacts if not artifact.is_folder}:
            context.tracker.note_deletion(run_id, "headwater gc")
        for removed in objects:
            store.delete(removed.namespace, removed.name)
    if not dry_run:
        workspace.scrub()
    return {
        "objects": [{"kind": o.namespace, "asset": o.asset, "version": o.name} for o in objects],
        "registry": [{"name": name, "version": number} for name, number in versions],
        "bytes": freed,
        "dry_run": dry_run,
    }


def _retired_versions(context: Context, inventory: Inventory, keep: int) -> list[RegistryVersion]:
    """List each model's registry versions beyond the newest `keep`.

    Only a version that a release registered can go. One with an alias stays, and so does the
    champion's predecessor, to roll back to, and the best model, which candidates must match.
    """
    candidates = (release.candidate for release in context.workspace.ledger.history(Release))
    released = {(model.name, model.registry_version, model.version) for model in candidates}
    versions = [v for v in inventory.versions if (v.name, v.number, v.weights) in released]
    versions.sort(key=lambda version: -int(version.number))
    retired = []
    for name, release in latest_releases(context).items():
        if older := [version for version in versions if version.name == name][keep:]:
            aliases = context.tracker.aliases(name)
            in_use = [release.candidate, *_standing(context, release)]
            numbers = {model.registry_version for model in in_use} | set(aliases.values())
            retired += [version for version in older if version.number not in numbers]
    return retired


def _standing(context: Context, latest: Release) -> list[Registered]:
    """List a model's champion, the predecessor of that, and its best version so far."""
    releases = context.workspace.ledger.history(Release, latest.asset)
    best = next((release.best for release in releases if release.best), None)
    return [model for model in (latest.champion, latest.predecessor, best) if model]


def _needed_builds(context: Context, registered: set[str]) -> list[Build]:
    """List current and newest builds, `registered` models and their evaluations, with ancestors."""
    ledger = context.workspace.ledger
    oldest_first = list(ledger.history(Build))[::-1]
    roots = current_builds(context) + list({b.asset: b for b in oldest_first}.values())
    models = [r.candidate for r in ledger.history(Release) if r.candidate.version in registered]
    for release in latest_releases(context).values():
        models += _standing(context, release)
    roots += [ledger.build(model.build) for model in models]
    evaluations = (build for build in oldest_first if build.asset == "evaluation")
    latest = {version: b for b in evaluations for version in b.fingerprint.inputs.values()}
    roots += [latest[version] for version in registered & latest.keys()]
    return [build for root in roots for build in upstream_of(context.workspace, root)]


def _forget_orphans(context: Context, kept_raws: list[Build]) -> int:
    """Drop and count the cached values of rows that lose their text, which no mention can find."""
    store, ledger = context.workspace.store, context.workspace.ledger
    staying = {raw.tables["index"] for raw in kept_raws}
    going = {raw.tables["index"] for raw in ledger.history(Build, "raw")} - staying
    if not (going and staying):
        return 0
    old = pl.concat(store.scan("tables", index).select("id") for index in going)
    kept = pl.concat(store.scan("tables", index).select("id") for index in staying)
    orphans = old.unique().join(kept, on="id", how="anti").collect()["id"]
    return context.workspace.cache.forget(orphans) if len(orphans) else 0
