"""The two destructive halves of an erasure: `suppress` before the rebuild, `purge` after it."""

from collections.abc import Sequence

import polars as pl

from headwater.audit.deployments import withdraw_all_but
from headwater.audit.erasure.conflicts import Conflict, conflicts_of, protections
from headwater.audit.erasure.registry import purge_registry, tainted_versions
from headwater.audit.erasure.survey import survey
from headwater.audit.inventory import inventories
from headwater.audit.matching import rows_per_request, snapshots_under, with_copies
from headwater.audit.readings import chunk_paths, scan_records, snapshots_of, stored_readings
from headwater.audit.recognition import Recognizer, erased_rows
from headwater.audit.registry import remove_tainted_champions
from headwater.audit.requests import TARGETS, amend, new_id, record
from headwater.audit.suppression import apply_suppressions
from headwater.compute.cluster import clear_nodes
from headwater.ledger.entries import SUPPRESSING, ErasureMethod, Purge, Removed, Request
from headwater.lineage.restrictions import Restrictions, covered_by
from headwater.progress import log
from headwater.records.schema import CONVERSATION
from headwater.steps.contract import Context
from headwater.storage.store import Namespace


def suppress(context: Context, requests: Sequence[Request], method: ErasureMethod) -> None:
    """Take the rows out of every snapshot. After this the requests cannot be cancelled."""
    workspace, store = context.workspace, context.workspace.store
    for name in snapshots_of(workspace.ledger.current("raw")):
        store.open("snapshots", name)  # raises if a snapshot that the rebuild needs is damaged
    namespaces: list[Namespace] = ["snapshots", "rows"]
    stored = [(namespace, name) for namespace in namespaces for name in store.names(namespace)]
    # A damaged object cannot be searched, so it is deleted. A data version can be built again.
    if damaged := [key for key in stored if not store.is_intact(*key)]:
        objects = [Removed(namespace=space, name=name, asset=None) for space, name in damaged]
        ids = [request.id for request in requests]
        workspace.ledger.append(Purge(cause="erasure", requests=ids, objects=objects))
        for key in damaged:
            store.delete(*key)
    requests = with_copies(context, requests)
    conflicts = {conflict.request.id: conflict for conflict in conflicts_of(context, requests)}
    narrowed = [_exclude_protected(context, r, conflicts.get(r.id)) for r in requests]
    narrowed = _with_contents(context, narrowed)
    _take_fingerprints(context, narrowed)
    amend(context, narrowed, state="erasing", method=method)
    for name in store.names("snapshots"):
        apply_suppressions(workspace, name)


def _exclude_protected(context: Context, request: Request, conflict: Conflict | None) -> Request:
    """Take the protected rows out of a request, and open a follow-up request for them."""
    if request.state == "erasing":
        return request
    if conflict is None:
        return request.model_copy(update={"kept": [], "kept_by": []})
    others = (r for r in context.workspace.ledger.requests("open") if r.id != request.id)
    pending = [(other.keys, other.scopes) for other in others if other.action == "erase"]
    if request.target in TARGETS and (request.keys, request.scopes) not in pending:
        follow_up = {"id": new_id(), "number": 0, "state": "open", "kept": [], "receipt": None}
        record(context, [request.model_copy(update=follow_up)])
    kept = {"kept": sorted(set(conflict.kept)), "kept_by": [r.id for r in conflict.by]}
    return request.model_copy(update=kept)


def _with_contents(context: Context, requests: Sequence[Request]) -> list[Request]:
    """Count what people's rows hold while it is still there, for the receipt and the letter."""
    workspace = context.workspace
    personal = [
        r for r in requests if r.state == "open" and r.target in ("subject", "mention", "row")
    ]
    covered = rows_per_request(workspace, personal)
    keys = [key for rows in covered.values() for key in rows["copy_key"]]
    paths = [p for name in workspace.store.names("snapshots") for p in chunk_paths(workspace, name)]
    if not (keys and paths):
        return list(requests)
    messages = pl.sum_horizontal(pl.col(*CONVERSATION).list.len())
    lines = (pl.scan_parquet(p, glob=False).filter(pl.col("copy_key").is_in(keys)) for p in paths)
    sizes = pl.concat(scan.select("copy_key", "kind", messages=messages) for scan in lines)
    stored = sizes.unique("copy_key").collect()

    def counted(request: Request) -> Request:
        rows = covered[request.id].select("copy_key").join(stored, on="copy_key")
        kinds = dict(rows["kind"].value_counts().sort("kind").iter_rows())
        return request.model_copy(update={"contents": kinds | {"messages": rows["messages"].sum()}})

    return [counted(request) if request.id in covered else request for request in requests]


def _take_fingerprints(context: Context, requests: Sequence[Request]) -> None:
    """Note how to recognize the rows later, while their content is still there."""
    workspace, directory = context.workspace, context.directory
    records, recognizer = scan_records(workspace, directory), Recognizer(workspace, directory)
    erased = erased_rows(records.filter(~pl.col("is_misread")), requests)
    gone = [*requests, *workspace.ledger.requests(*SUPPRESSING)]
    recognizer.learn(erased, records.filter(~covered_by(gone)))
    recognizer.save()


def purge(context: Context) -> None:
    """Delete every stored object, registry version and cached value that erased rows reached."""
    workspace, ledger = context.workspace, context.workspace.ledger
    reached = survey(workspace, ledger.requests(*SUPPRESSING))
    views = inventories(context)
    versions = [version for view in views for version in tainted_versions(view, reached)]
    entry = Purge(
        cause="erasure",
        requests=[request.id for request in ledger.requests("erasing")],
        objects=[*reached.objects, *reached.strays, *_stray_snapshots(context)],
        registered=[(version.name, version.number) for version in versions],
        cache_entries=workspace.cache.forget(reached.ids),
    )
    ledger.append(entry)
    # The rebuild may have stopped before the gate could do this.
    erased = Restrictions.of(ledger.requests(*SUPPRESSING))
    remove_tainted_champions(context, erased, "An erasure left no clean model.")
    withdraw_all_but(context, {build.version for build in reached.clean})
    for view in views:
        purge_registry(context, view, reached)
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
    if strays:
        strays -= snapshots_under(context, protections(context))
    return [Removed(namespace="snapshots", name=name, asset=None) for name in sorted(strays)]
