"""List what an erasure did not reach or could not check, for its receipt."""

from collections.abc import Sequence

import polars as pl

from headwater.audit import Json
from headwater.audit.inventory import inventories
from headwater.audit.matching import rows_under, unattributed_rows, with_kept_rows
from headwater.audit.outside_models import describe_import, imports_reached, trainers_reached
from headwater.audit.places import places_of
from headwater.audit.readings import scan_records
from headwater.audit.recipients import endpoints_of, exports_of, former_servers
from headwater.ledger.entries import SUPPRESSING, Build, Request, Scope
from headwater.lineage.restrictions import checkpoint_chain, covered_by, is_subject
from headwater.people.index import names_nobody
from headwater.steps.contract import Context


def beyond_reach(
    context: Context, requests: Sequence[Request], unread_files: Sequence[str]
) -> Json:
    workspace = context.workspace
    subjects = [request for request in requests if request.target == "subject"]
    # Unattributed rows are not known to be the subject's, so their lines are not listed.
    named = [request for request in requests if request.target != "unattributed"]
    # Rows under a hold or a restriction are not counted here, since the receipt lists them apart.
    covered = covered_by([*workspace.ledger.requests(*SUPPRESSING), *with_kept_rows(requests)])
    staying = scan_records(workspace, context.directory).filter(~covered)

    def count(test: pl.Expr) -> int:
        """Count the matching rows, each once however many snapshots hold it."""
        rows = staying.filter(test).group_by("source", "copy_key", "reading").len()
        per_key = rows.group_by("source", "copy_key").agg(pl.col("len").max())
        return int(per_key.select(pl.col("len").sum()).collect().item()) if subjects else 0

    # One that failed left no build, and has seen the rows all the same.
    configured = [" ".join(command)] if (command := context.settings.policy.trainer) else []
    anywhere = [request.model_copy(update={"scopes": [Scope()]}) for request in subjects]
    return {
        "source_files": places_of(workspace, named),
        "unread_files": list(unread_files),
        "exports": exports_of(context, rows_under(workspace, requests)["id"]),
        "endpoints": endpoints_of(context),
        "imported_models": list(map(describe_import, imports_reached(workspace, requests))),
        "trainers": sorted({*trainers_reached(workspace, requests), *configured}),
        "former_servers": former_servers(context),
        "rows_without_people": count(names_nobody()),
        "rows_of_unknown_people": unattributed_rows(context, with_kept_rows(subjects)).height,
        "rows_under_similar_ids": count(is_subject(anywhere, by="lookalike")),
        "base_models": _base_models(context),
        "registry_versions": [
            {"name": version.name, "version": version.number}
            for view in inventories(context)
            for version in view.versions
            if version.weights is None
        ],
        **({"working_copies": copies} if (copies := workspace.other_copies()) else {}),
    }


def _base_models(context: Context) -> list[dict[str, str]]:
    """List the local base models of stored checkpoints whose origin is not declared."""
    workspace, declared = context.workspace, context.settings.erasure.base_origins
    unknown = set()
    for build in workspace.ledger.history(Build):
        if build.namespace == "weights" and workspace.store.has("weights", build.version):
            base = checkpoint_chain(workspace, build)[-1].base
            if base and not base.revision and base.name not in declared:
                unknown.add((build.asset, base.name))
    return [{"asset": asset, "folder": folder} for asset, folder in sorted(unknown)]
