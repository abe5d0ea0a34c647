"""What an erasure did not reach, or could not check. A receipt lists all of it."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from headwater.audit.inventory import Inventory
from headwater.audit.matching import rows_under, unattributed_rows
from headwater.audit.places import places_of
from headwater.audit.readings import scan_records
from headwater.audit.recipients import endpoints_of, exports_of
from headwater.ledger.entries import SUPPRESSING, Build, Request, Scope
from headwater.lineage.restrictions import checkpoint_chain, covered_by, is_subject
from headwater.people.index import names_nobody
from headwater.steps.contract import Context


def beyond_reach(
    context: Context, requests: Sequence[Request], unread_files: Sequence[str]
) -> dict[str, Any]:
    workspace = context.workspace
    subjects = [request for request in requests if request.target == "subject"]
    # What was erased on a suspicion is not known to be theirs, so its lines are not listed.
    named = [request for request in requests if request.target != "unattributed"]
    staying = scan_records(workspace, context.directory).filter(
        ~covered_by(workspace.ledger.requests(*SUPPRESSING)), ~covered_by(_whole(requests))
    )

    def count(test: pl.Expr) -> int:
        rows = staying.filter(test).group_by("source", "copy_key", "reading").len()
        most = rows.group_by("source", "copy_key").agg(pl.col("len").max())
        return int(most.select(pl.col("len").sum()).collect().item()) if subjects else 0

    anywhere = [request.model_copy(update={"scopes": [Scope()]}) for request in subjects]
    return {
        "source_files": places_of(workspace, named),
        "unread_files": list(unread_files),
        "exports": exports_of(context, rows_under(workspace, requests)["id"]),
        "endpoints": endpoints_of(context),
        "rows_without_people": count(names_nobody()),
        "rows_of_unknown_people": unattributed_rows(context, _whole(subjects)).height,
        "rows_under_similar_ids": count(is_subject(anywhere, by="lookalike")),
        "base_models": _base_models(context),
        "registry_versions": [
            {"name": version.name, "version": version.number}
            for version in Inventory(context).versions
            if version.weights is None
        ],
        **({"working_copies": copies} if (copies := workspace.other_copies()) else {}),
    }


def _whole(requests: Sequence[Request]) -> list[Request]:
    """Return the requests with the rows that were kept, which the receipt lists apart."""
    return [request.model_copy(update={"kept": []}) for request in requests]


def _base_models(context: Context) -> list[dict[str, str]]:
    """List the folders that stored models start from, where nobody has said what those learned."""
    workspace, found = context.workspace, set()
    for build in workspace.ledger.history(Build):
        if build.namespace == "weights" and workspace.store.has("weights", build.version):
            first = checkpoint_chain(workspace, build)[-1].details
            is_a_folder = first.get("base") and not first.get("revision")
            if is_a_folder and first["base"] not in context.settings.erasure.base_origins:
                found.add((build.asset, first["base"]))
    return [{"asset": asset, "folder": folder} for asset, folder in sorted(found)]
