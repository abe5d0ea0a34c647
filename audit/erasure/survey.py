"""Find all that erased rows reached.

It looks at what is stored now and not at a plan made earlier, so it serves as well to resume an
erasure and to check one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from headwater.audit.holdings import holdings
from headwater.audit.matching import rows_ever_under
from headwater.ledger.entries import Build, Export, Removed, Request, Suppression
from headwater.lineage.restrictions import UNLEARNED, covered_by, erased_exactly
from headwater.people.index import scan_index
from headwater.storage.store import Namespace
from headwater.workspace.local import Workspace

# The tables that say what became of each row. They stay, so that history still reads.
_HISTORY = ("index", "set_aside", "decisions", "consumed")


@dataclass(frozen=True)
class Survey:
    ids: list[str]  # of the erased rows
    tainted: list[Build]
    clean: list[Build]
    objects: list[Removed]  # still stored, and made by tainted builds alone
    strays: list[Removed]  # made by no finished step, so nobody knows what they hold


def survey(workspace: Workspace, requests: Sequence[Request]) -> Survey:
    store, builds = workspace.store, list(workspace.ledger.history(Build))
    ids = _erased_ids(workspace, requests)
    exactly = pl.col("id").is_in(_erased_ids(workspace, erased_exactly(requests)).implode())
    counts = (pl.col("via") != UNLEARNED) | exactly
    reached = {
        own.build.number for own in holdings(workspace, ids) if own.rows.filter(counts).height
    }
    # A data version is also asked directly, and one that is gone vouches for nothing.
    versions = {build.version for build in builds if build.namespace == "rows"}
    unfit = {name for name in versions if _may_hold(workspace, name, requests)}
    reached |= {build.number for build in builds if build.version in unfit}
    vouched = {build.version for build in builds if build.number not in reached}
    for build in reversed(builds):
        says_what_it_holds = build.namespace == "rows" or "consumed" in build.tables
        if not says_what_it_holds and not vouched.issuperset(build.fingerprint.inputs.values()):
            reached.add(build.number)
            vouched.discard(build.version)
    tainted = [build for build in builds if build.number in reached]
    clean = [build for build in builds if build.number not in reached]

    # A data stage's parts also hold what it went on to drop.
    exposed = [
        b
        for b in clean
        if b.namespace == "rows" and not vouched.issuperset(b.fingerprint.inputs.values())
    ]
    kept = history_tables(workspace) | {found for build in clean for found in build.objects}
    kept |= {found for build in clean if build not in exposed for found in _parts(build)}
    makers = {found: build.asset for build in tainted for found in build.objects}
    makers |= {found: build.asset for build in [*tainted, *exposed] for found in _parts(build)}
    namespaces: list[Namespace] = ["rows", "weights", "documents", "parts", "tables"]
    doomed = [
        Removed(namespace=namespace, name=name, asset=makers.get((namespace, name)))
        for namespace in namespaces
        for name in store.names(namespace)
        if (namespace, name) not in kept
    ]
    objects, strays = [o for o in doomed if o.asset], [o for o in doomed if not o.asset]
    return Survey(ids.to_list(), tainted, clean, objects, strays)


def history_tables(workspace: Workspace) -> set[tuple[Namespace, str]]:
    builds, exports = workspace.ledger.history(Build), workspace.ledger.history(Export)
    names = [build.tables[name] for build in builds for name in _HISTORY if name in build.tables]
    names += [entry.table for entry in workspace.ledger.history(Suppression)]
    return {("tables", name) for name in [*names, *(export.rows for export in exports)]}


def _erased_ids(workspace: Workspace, requests: Sequence[Request]) -> pl.Series:
    """Identical rows are numbered, so when the older of two expires, the other takes its id."""
    rows = rows_ever_under(workspace, requests)
    if raw := workspace.ledger.latest(Build, "raw"):
        alive = scan_index(workspace.store, raw.tables["index"]).filter(~covered_by(requests))
        rows = rows.lazy().join(alive, on="id", how="anti").collect()
    return rows["id"]


def _may_hold(workspace: Workspace, version: str, requests: Sequence[Request]) -> bool:
    if not workspace.store.has("rows", version):
        return True
    # A version has no identities, so a subject's rows are found in it by their ids alone.
    by_columns = covered_by(request for request in requests if request.scopes is None)
    try:
        found = workspace.store.scan("rows", version).filter(by_columns)
        return not found.select("id").head(1).collect().is_empty()
    except (pl.exceptions.PolarsError, OSError):  # it is damaged
        return True


def _parts(build: Build) -> list[tuple[Namespace, str]]:
    return [("parts", name) for name in build.intermediates]
