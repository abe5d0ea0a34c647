"""Find every build and stored object that erased rows reached.

The survey looks at what is stored now and not at an earlier plan, so it also serves to resume an
erasure and to verify one.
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

# The tables that say what became of each row. They hold no text, and are never deleted.
_HISTORY = ("index", "set_aside", "decisions", "consumed")


@dataclass(frozen=True)
class Survey:
    ids: list[str]  # of the erased rows
    tainted: list[Build]
    clean: list[Build]
    objects: list[Removed]  # still stored, and made by tainted builds alone
    strays: list[Removed]  # made by no finished step, so nobody knows what they hold


def survey(workspace: Workspace, requests: Sequence[Request]) -> Survey:
    """Sort the builds into tainted and clean, and list the objects that no clean build needs."""
    store, builds = workspace.store, list(workspace.ledger.history(Build))
    ids = _erased_ids(workspace, requests)
    exactly = pl.col("id").is_in(_erased_ids(workspace, erased_exactly(requests)).implode())
    taints = (pl.col("via") != UNLEARNED) | exactly
    reached = {h.build.number for h in holdings(workspace, ids) if h.rows.filter(taints).height}
    # Data versions are also searched directly, and a deleted one cannot be shown to be clean.
    versions = {build.version for build in builds if build.namespace == "rows"}
    suspect = {name for name in versions if _may_hold(workspace, name, requests)}
    reached |= {build.number for build in builds if build.version in suspect}
    cleared = {build.version for build in builds if build.number not in reached}
    for build in reversed(builds):
        has_provenance = build.namespace == "rows" or "consumed" in build.tables
        if not has_provenance and not cleared.issuperset(build.fingerprint.inputs.values()):
            reached.add(build.number)
            cleared.discard(build.version)
    tainted = [build for build in builds if build.number in reached]
    clean = [build for build in builds if build.number not in reached]

    # A data stage's intermediate results also hold the rows that it went on to drop.
    stages = (build for build in clean if build.namespace == "rows")
    exposed = [b for b in stages if not cleared.issuperset(b.fingerprint.inputs.values())]
    kept = history_tables(workspace) | {key for build in clean for key in build.objects}
    kept |= {key for build in clean if build not in exposed for key in _intermediates(build)}
    assets = {key: build.asset for build in tainted for key in build.objects}
    assets |= {key: build.asset for build in [*tainted, *exposed] for key in _intermediates(build)}
    namespaces: list[Namespace] = ["rows", "weights", "documents", "parts", "tables"]
    unneeded = [
        Removed(namespace=namespace, name=name, asset=assets.get((namespace, name)))
        for namespace in namespaces
        for name in store.names(namespace)
        if (namespace, name) not in kept
    ]
    objects, strays = [o for o in unneeded if o.asset], [o for o in unneeded if not o.asset]
    return Survey(ids.to_list(), tainted, clean, objects, strays)


def history_tables(workspace: Workspace) -> set[tuple[Namespace, str]]:
    """Return the store keys of the tables that neither an erasure nor `gc` deletes."""
    builds, exports = workspace.ledger.history(Build), workspace.ledger.history(Export)
    names = [build.tables[name] for build in builds for name in _HISTORY if name in build.tables]
    names += [entry.table for entry in workspace.ledger.history(Suppression)]
    return {("tables", name) for name in [*names, *(export.rows for export in exports)]}


def _erased_ids(workspace: Workspace, requests: Sequence[Request]) -> pl.Series:
    """Return the ids of the erased rows, less any that a remaining row has taken.

    Identical rows are numbered, so when the older of two expires, the other takes its id.
    """
    rows = rows_ever_under(workspace, requests)
    if raw := workspace.ledger.latest(Build, "raw"):
        alive = scan_index(workspace.store, raw.tables["index"]).filter(~covered_by(requests))
        rows = rows.lazy().join(alive, on="id", how="anti").collect()
    return rows["id"]


def _may_hold(workspace: Workspace, version: str, requests: Sequence[Request]) -> bool:
    """Whether a data version has a covered row, or is gone or damaged and cannot be searched."""
    if not workspace.store.has("rows", version):
        return True
    # A version has no identities, so a subject's rows are found in it by their ids alone.
    by_columns = covered_by(request for request in requests if request.scopes is None)
    try:
        covered = workspace.store.scan("rows", version).filter(by_columns)
        return not covered.select("id").head(1).collect().is_empty()
    except (pl.exceptions.PolarsError, OSError):  # it is damaged
        return True


def _intermediates(build: Build) -> list[tuple[Namespace, str]]:
    return [("parts", name) for name in build.intermediates]
