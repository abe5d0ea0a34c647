"""Keep erased rows out of snapshots, the stored readings of source files from which `raw` is made.

A suppressed record leaves a line with its number and its hashed key. A snapshot lists the requests
that it has been searched for, so that each is applied to it once.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from headwater.hashing import Key
from headwater.ledger.entries import SUPPRESSING, Request
from headwater.lineage.restrictions import covered_by, mention_keys
from headwater.people.index import with_identities
from headwater.records.chunks import Chunk, as_parquet
from headwater.records.mentions import find_mentions
from headwater.workspace.local import Workspace

_APPLIED = "requests.json"


def under_request(lines: pl.DataFrame, requests: Sequence[Request], key: Key) -> pl.Series:
    """Flag each readable line that one of the requests covers."""
    mentioned = find_mentions(lines, mention_keys(requests), key)
    covered = (covered_by(requests) | mentioned) & pl.col("problem").is_null()
    return with_identities(lines).select(covered).to_series()


def emptied(lines: pl.DataFrame, unwanted: pl.Series) -> pl.DataFrame:
    """Replace these records by lines that say only that something was suppressed."""
    if not unwanted.any():
        return lines
    # The key stays, so that an earlier version of the record does not take its place.
    order = [name for name in ("record_key", "revised", "position") if name in lines.columns]
    blanks = lines.filter(unwanted).select("source", "line", *order, problem=pl.lit("suppressed"))
    return pl.concat([lines.filter(~unwanted), blanks], how="diagonal")


def put_snapshot(workspace: Workspace, name: str, draft: Path, requests: Sequence[Request]) -> None:
    """Store a snapshot, noting that `requests` have been applied to it."""
    (draft / _APPLIED).write_text(json.dumps([request.id for request in requests]))
    workspace.store.put("snapshots", name, draft)


def apply_suppressions(workspace: Workspace, name: str) -> None:
    """Remove from a stored snapshot the rows of the erasures that it has not been searched for."""
    store, requests = workspace.store, workspace.ledger.requests(*SUPPRESSING)
    folder = store.open("snapshots", name)
    applied = set(json.loads((folder / _APPLIED).read_bytes()))
    # An erasure under way may have found more copies since it was last applied.
    if not (due := [r for r in requests if r.id not in applied or r.state == "erasing"]):
        return
    with store.scratch() as draft:
        for path in folder.glob("[!.]*.json"):
            shutil.copy(path, draft)
        for chunk in store.chunks("snapshots", name):
            if holds_any(chunk, due, workspace.key):
                lines = chunk.read()
                lines = emptied(lines, under_request(lines, due, workspace.key))
                (draft / chunk.path.name).write_bytes(as_parquet(lines))
            else:
                chunk.link(draft / chunk.path.name)
        put_snapshot(workspace, name, draft, requests)


def holds_any(chunk: Chunk, requests: Sequence[Request], key: Key) -> bool:
    """Whether a chunk has a record under these requests. Text is read only for a mention."""
    if mention_keys(requests):
        return bool(under_request(chunk.read(), requests, key).any())
    lines = with_identities(pl.scan_parquet(chunk.path, glob=False))
    covered = lines.filter(covered_by(requests), pl.col("problem").is_null())
    return not covered.select("line").head(1).collect().is_empty()
