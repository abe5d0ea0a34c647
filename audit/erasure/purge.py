"""The two destructive halves of an erasure: before the rebuild, and after it."""

from collections.abc import Sequence

from headwater.audit.erasure.registry import purge_registry, tainted_versions
from headwater.audit.erasure.survey import survey
from headwater.audit.matching import with_copies
from headwater.audit.suppression import apply_suppressions
from headwater.cluster import clear_nodes
from headwater.ledger.entries import SUPPRESSING, Method, Purge, Release, Removed, Request
from headwater.progress import log
from headwater.restrictions import Restrictions
from headwater.steps.contract import Context
from headwater.store import Shelf


def suppress(context: Context, requests: Sequence[Request], method: Method) -> None:
    """Take the rows out of every snapshot. After this the requests cannot be cancelled."""
    workspace, store = context.workspace, context.workspace.store
    raw = workspace.ledger.current("raw")
    in_use = {file["snapshot"] for file in raw.details["files"]} if raw else set()
    for name in in_use:
        store.open("snapshots", name)
    shelves: list[Shelf] = ["snapshots", "rows"]
    stored = [(shelf, name) for shelf in shelves for name in store.names(shelf)]
    # What is damaged cannot be searched. A data version can be built again.
    if damaged := [found for found in stored if not store.is_intact(*found)]:
        objects = [Removed(shelf=shelf, name=name, asset=None) for shelf, name in damaged]
        ids = [request.topic for request in requests]
        workspace.ledger.append(Purge(topic="erasure", requests=ids, objects=objects))
        for found in damaged:
            store.delete(*found)
    for request in requests:
        if (request.state, request.method) != ("erasing", method):
            begun = {"state": "erasing", "method": method}
            workspace.ledger.append(with_copies(workspace, request).model_copy(update=begun))
    for name in store.names("snapshots"):
        apply_suppressions(workspace, name)


def purge(context: Context) -> None:
    workspace, ledger = context.workspace, context.workspace.ledger
    found = survey(workspace, ledger.requests(*SUPPRESSING))
    versions = tainted_versions(context, found)
    entry = Purge(
        topic="erasure",
        requests=[request.topic for request in ledger.requests("erasing")],
        objects=[*found.objects, *found.strays],
        registered=[(version.name, str(version.version)) for version in versions],
        cache_entries=workspace.cache.forget(found.ids),
    )
    ledger.append(entry)
    _dethrone(context)
    purge_registry(context, found)
    workspace.store.drop_unfinished()
    for removed in entry.objects:
        workspace.store.delete(removed.shelf, removed.name)
    workspace.scrub()
    clear_nodes(context.settings.compute, workspace.key)
    log.info(
        f"Purged {len(entry.objects):,} stored objects, {len(versions):,} registry versions"
        f" and {entry.cache_entries:,} cached values."
    )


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
            vacant = {"champion": None, "predecessor": None, "outcome": "held", "reason": reason}
            ledger.append(release.model_copy(update=vacant | {"conditions": [], "displaced": None}))
