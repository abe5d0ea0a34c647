"""The two destructive halves of an erasure: before the rebuild, and after it."""

from collections.abc import Sequence

import polars as pl

from headwater.audit.erasure.conflicts import Conflict, conflicts_of, protections
from headwater.audit.erasure.registry import purge_registry, tainted_versions
from headwater.audit.erasure.survey import survey
from headwater.audit.inventory import Inventory
from headwater.audit.matching import snapshots_under, with_copies
from headwater.audit.readings import scan_records, stored_readings
from headwater.audit.recognition import Recognizer, erased_rows
from headwater.audit.requests import TARGETS, amend, new_id, record
from headwater.audit.suppression import apply_suppressions
from headwater.compute.cluster import clear_nodes
from headwater.ledger.entries import SUPPRESSING, ErasureMethod, Purge, Release, Removed, Request
from headwater.lineage.releases import offer_of_rollback
from headwater.lineage.restrictions import Restrictions, covered_by
from headwater.progress import log
from headwater.steps.contract import Context
from headwater.storage.store import Namespace


def suppress(context: Context, requests: Sequence[Request], method: ErasureMethod) -> None:
    """Take the rows out of every snapshot. After this the requests cannot be cancelled."""
    workspace, store = context.workspace, context.workspace.store
    raw = workspace.ledger.current("raw")
    in_use = {file["snapshot"] for file in raw.details["files"]} if raw else set()
    for name in in_use:
        store.open("snapshots", name)
    namespaces: list[Namespace] = ["snapshots", "rows"]
    stored = [(namespace, name) for namespace in namespaces for name in store.names(namespace)]
    # What is damaged cannot be searched. A data version can be built again.
    if damaged := [found for found in stored if not store.is_intact(*found)]:
        objects = [
            Removed(namespace=namespace, name=name, asset=None) for namespace, name in damaged
        ]
        ids = [request.id for request in requests]
        workspace.ledger.append(Purge(cause="erasure", requests=ids, objects=objects))
        for found in damaged:
            store.delete(*found)
    requests = with_copies(context, requests)
    conflicts = {conflict.request.id: conflict for conflict in conflicts_of(context, requests)}
    begun = [_begun(context, request, conflicts.get(request.id)) for request in requests]
    _take_fingerprints(context, begun)
    amend(context, begun, state="erasing", method=method)
    for name in store.names("snapshots"):
        apply_suppressions(workspace, name)


def _begun(context: Context, request: Request, conflict: Conflict | None) -> Request:
    """Leave out of a request what must be kept. An open request for that takes its place."""
    if request.state == "erasing":
        return request
    if conflict is None:
        return request.model_copy(update={"kept": [], "kept_by": []})
    others = (r for r in context.workspace.ledger.requests("open") if r.id != request.id)
    has_a_sequel = any(
        (r.action, r.keys, r.scopes) == ("erase", request.keys, request.scopes) for r in others
    )
    if request.target in TARGETS and not has_a_sequel:
        sequel = {"id": new_id(), "number": 0, "state": "open", "kept": [], "receipt": None}
        record(context, [request.model_copy(update=sequel)])
    kept = {"kept": sorted(set(conflict.kept)), "kept_by": [r.id for r in conflict.by]}
    return request.model_copy(update=kept)


def _take_fingerprints(context: Context, requests: Sequence[Request]) -> None:
    """Note how to recognize the rows later, while their content is still there."""
    directory = context.directory
    records, recognizer = (
        scan_records(context.workspace, directory),
        Recognizer(context.workspace, directory),
    )
    erased = erased_rows(records.filter(~pl.col("is_misread")), requests)
    gone = [*requests, *context.workspace.ledger.requests(*SUPPRESSING)]
    recognizer.learn(erased, records.filter(~covered_by(gone)))
    recognizer.save()


def purge(context: Context) -> None:
    workspace, ledger = context.workspace, context.workspace.ledger
    found = survey(workspace, ledger.requests(*SUPPRESSING))
    inventory = Inventory(context)
    versions = tainted_versions(inventory, found)
    entry = Purge(
        cause="erasure",
        requests=[request.id for request in ledger.requests("erasing")],
        objects=[*found.objects, *found.strays, *_stray_snapshots(context)],
        registered=[(version.name, version.number) for version in versions],
        cache_entries=workspace.cache.forget(found.ids),
    )
    ledger.append(entry)
    _dethrone(context)
    purge_registry(context, inventory, found)
    workspace.store.drop_unfinished()
    for removed in entry.objects:
        workspace.store.delete(removed.namespace, removed.name)
    workspace.scrub()
    clear_nodes(context.settings.compute, workspace.key)
    log.info(
        f"Purged {len(entry.objects):,} stored objects, {len(versions):,} registry versions"
        f" and {entry.cache_entries:,} cached values."
    )


def _stray_snapshots(context: Context) -> list[Removed]:
    """List the snapshots of killed or forgotten runs, unless a hold or a restriction keeps them.

    Their source may have had a name that the ledger does not know, which no request then reaches.
    """
    strays = {r.snapshot for r in stored_readings(context.workspace) if r.path is None}
    strays -= snapshots_under(context, protections(context)) if strays else set()
    return [Removed(namespace="snapshots", name=name, asset=None) for name in sorted(strays)]


def _dethrone(context: Context) -> None:
    """The gate has dealt with a tainted champion, unless the rebuild never got that far."""
    workspace, ledger = context.workspace, context.workspace.ledger
    erased = Restrictions.of(ledger.requests(*SUPPRESSING))
    releases = reversed(list(ledger.history(Release)))
    for name, release in {release.candidate.name: release for release in releases}.items():
        if release.champion and erased.tainted_rows(
            workspace, ledger.build(release.champion.build)
        ):
            context.tracker.set_alias(name, "champion", None)
            reason = "An erasure left no clean model. The champion alias was removed."
            reason += offer_of_rollback(workspace, context.settings, release.asset)
            vacant = {"champion": None, "predecessor": None, "outcome": "held", "reason": reason}
            ledger.append(release.model_copy(update=vacant | {"conditions": [], "displaced": None}))
