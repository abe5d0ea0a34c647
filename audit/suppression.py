"""Keep erased rows out of snapshots, the stored readings of source files from which `raw` is made.

A suppressed record leaves a line with its number and nothing else. A snapshot lists the requests
that it has been searched for, so that each is applied to it once.
"""

import json
from collections.abc import Sequence

import polars as pl

from headwater.hashing import Key
from headwater.ledger.entries import SUPPRESSING, Request
from headwater.mentions import find_mentions
from headwater.restrictions import covered_by, mention_keys
from headwater.store import TABLE
from headwater.workspace import Workspace

_APPLIED = "requests.json"


def under_request(lines: pl.DataFrame, requests: Sequence[Request], key: Key) -> pl.Series:
    mentioned = find_mentions(lines, mention_keys(requests), key)
    found = (covered_by(requests) | mentioned) & pl.col("problem").is_null()
    return lines.select(found).to_series()


def put_snapshot(workspace: Workspace, name: str, lines: pl.DataFrame) -> None:
    """What is suppressed never reaches the disk."""
    _write(workspace, name, lines, workspace.ledger.requests(*SUPPRESSING))


def apply_suppressions(workspace: Workspace, name: str) -> None:
    applied = set(json.loads((workspace.store.open("snapshots", name) / _APPLIED).read_bytes()))
    requests = workspace.ledger.requests(*SUPPRESSING)
    # One that is under way may have found more copies since it was last applied.
    if due := [r for r in requests if r.topic not in applied or r.state == "erasing"]:
        _write(workspace, name, workspace.store.read_frame("snapshots", name), due)


def _write(workspace: Workspace, name: str, lines: pl.DataFrame, due: Sequence[Request]) -> None:
    found = under_request(lines, due, workspace.key)
    emptied = lines.filter(found).select("source", "line", problem=pl.lit("suppressed"))
    applied = [request.topic for request in workspace.ledger.requests(*SUPPRESSING)]
    with workspace.store.scratch() as draft:
        pl.concat([lines.filter(~found), emptied], how="diagonal").write_parquet(draft / TABLE)
        (draft / _APPLIED).write_text(json.dumps(applied))
        workspace.store.put("snapshots", name, draft)
