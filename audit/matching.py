"""Find the rows that a request covers, in everything that the project has ever read."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from headwater.audit.readings import chunk_paths, scan_records
from headwater.audit.recognition import stored_copies
from headwater.ledger.entries import Receipt, Request
from headwater.lineage.restrictions import covered_by, mention_keys, readers_of_rows
from headwater.people.ids import ROLES
from headwater.people.index import scan_index
from headwater.records.mentions import rows_by_mention
from headwater.records.schema import INDEX
from headwater.steps.contract import Context
from headwater.workspace.local import Workspace


def rows_ever_under(workspace: Workspace, requests: Sequence[Request]) -> pl.DataFrame:
    """Select every index entry that the requests cover, from the latest index that had the row."""
    indexes = dict.fromkeys(build.tables["index"] for build in readers_of_rows(workspace))
    scans = [scan_index(workspace.store, name).filter(covered_by(requests)) for name in indexes]
    if not scans:
        return INDEX.to_frame()
    return pl.concat(scans).unique("id", keep="first").sort("file", "line", "id").collect()


def rows_under(workspace: Workspace, requests: Sequence[Request]) -> pl.DataFrame:
    """Select the index entries that the requests cover, less those that were erased before them."""
    return rows_ever_under(workspace, requests).filter(~erased_before(workspace, requests))


def erased_before(workspace: Workspace, requests: Sequence[Request]) -> pl.Expr:
    """Test whether an entry was removed by an erasure that came before any of these requests."""
    ids, done = {request.id for request in requests}, set[str]()
    for receipt in reversed(list(workspace.ledger.history(Receipt))):
        if not ids.isdisjoint(receipt.requests):
            break
        done.update(receipt.requests)
    return covered_by(request for request in workspace.ledger.requests() if request.id in done)


def rows_per_request(workspace: Workspace, requests: Sequence[Request]) -> dict[str, pl.DataFrame]:
    """Select the rows under each request by itself, from one pass over the indexes."""
    rows = rows_ever_under(workspace, requests)
    by_id = {request.id: request for request in [*workspace.ledger.requests(), *requests]}
    batches = [receipt.requests for receipt in workspace.ledger.history(Receipt)][::-1]
    found: dict[str, pl.DataFrame] = {}
    for batch in [*batches, [request.id for request in requests]] if rows.height else []:
        for request_id in set(batch) - found.keys():
            found[request_id] = rows.filter(covered_by([by_id[request_id]]))
        rows = rows.filter(~covered_by(by_id[request_id] for request_id in batch))
    return {request.id: found.get(request.id, rows.clear()) for request in requests}


def with_kept_rows(requests: Sequence[Request]) -> list[Request]:
    """Widen requests to cover the rows that a hold or a restriction kept from them too."""
    return [request.model_copy(update={"kept": []}) for request in requests]


def with_roles(entries: pl.DataFrame, requests: Sequence[Request]) -> pl.DataFrame:
    """Add the `roles` in which each entry names the subjects of these requests."""
    subjects = [r.model_copy(update={"copies": []}) for r in requests if r.target == "subject"]

    def names_subject(role: str) -> pl.Series:
        has_role = pl.element().struct.field("role") == role
        in_role = pl.col("people", "identities").list.filter(has_role)
        return entries.with_columns(in_role).select(covered_by(subjects)).to_series()

    roles = [pl.when(names_subject(role)).then(pl.lit(role)) for role in ROLES]
    return entries.with_columns(roles=pl.concat_list(roles).list.drop_nulls())


def with_copies(
    context: Context, requests: Sequence[Request], phrases: Mapping[str, str] | None = None
) -> list[Request]:
    """Add to each request the stored rows that can be found only by their text or content.

    Mentions are found more quickly if their `phrases` are given, by request id.
    """
    workspace, directory = context.workspace, context.directory
    by_content = [request for request in requests if request.target in ("subject", "row")]
    if by_content:
        records = scan_records(workspace, directory)
        covered = records.filter(covered_by(by_content)).select("content").unique().collect()
        alike = records.filter(pl.col("content").is_in(covered["content"].implode())).collect()
        if alike.select(pl.col("copy_key").n_unique().over("content").max()).item() in (None, 1):
            by_content = []  # the usual case: nothing else has the same content

    mentioning = _mentioning(workspace, requests, phrases or {})

    def copies(request: Request) -> Iterator[str]:
        if request.target == "mention":
            yield from (copy_key for mention in request.keys for copy_key in mentioning[mention])
        elif request in by_content:
            yield from stored_copies(alike, request, directory)

    return [r.model_copy(update={"copies": sorted({*r.copies, *copies(r)})}) for r in requests]


def snapshots_under(context: Context, requests: Sequence[Request]) -> set[str]:
    """Return the names of the snapshots that have a row under one of these requests."""
    if not requests:
        return set()
    records = scan_records(context.workspace, context.directory)
    covered = records.filter(covered_by(with_copies(context, requests)))
    return set(covered.select("reading").unique().collect()["reading"])


def unattributed_rows(context: Context, requests: Sequence[Request]) -> pl.DataFrame:
    """Select the stored rows that could be these subjects', though nothing can show it.

    They are from files that were read before the source named its people as it does now, and that
    have been overwritten or removed since.
    """
    scopes = [scope for request in requests for scope in request.scopes or ()]
    names = {name for s in scopes if s.source for name in context.directory.names_of(s.source)}
    in_scope = pl.col("source").is_in(list(names)) | any(not scope.source for scope in scopes)
    records, is_misread = scan_records(context.workspace, context.directory), pl.col("is_misread")
    misread = records.filter(is_misread, in_scope, ~covered_by(requests)).collect()
    if not misread.height:
        return misread
    attributed = records.filter(~is_misread, ~covered_by(requests)).select("content").collect()
    return misread.join(attributed, on="content", how="anti").unique("copy_key")


def _mentioning(
    workspace: Workspace, requests: Sequence[Request], phrases: Mapping[str, str]
) -> dict[str, list[str]]:
    """List, by mention, the copy key of each stored record that holds it."""
    ids = [request.id for request in requests if request.target == "mention"]
    known = [phrases[request_id] for request_id in ids] if phrases.keys() >= set(ids) else []
    copy_keys: dict[str, list[str]] = {mention: [] for mention in mention_keys(requests)}
    for snapshot in workspace.store.names("snapshots") if ids else ():
        for path in chunk_paths(workspace, snapshot):
            lines = pl.read_parquet(path, glob=False)
            for mention, rows in rows_by_mention(lines, copy_keys, workspace.key, known).items():
                copy_keys[mention] += lines["copy_key"].gather(rows).to_list()
    return copy_keys
