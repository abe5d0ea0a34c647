"""Lay out the ledger and its per-row tables as the sources of the lineage marts."""

import json
from collections.abc import Iterator

import polars as pl

from headwater.audit.matching import rows_per_request
from headwater.audit.registry import erasure_status
from headwater.ledger.entries import Build, Release
from headwater.lineage.releases import model_specs
from headwater.lineage.restrictions import learned_from, today
from headwater.progress import Progress
from headwater.steps.contract import Context

_LOCATION = {"id": "varchar", "source": "varchar", "file": "varchar", "line": "bigint"}
_HASHES = ("keys", "copies", "kept", "lookalike")  # of people and rows; the marts leave them out
_REASON = dict.fromkeys(["action", "reason", "into"], "varchar")
COLUMNS = {
    "ledger": {"number": "bigint", "kind": "varchar", "topic": "varchar"}
    | {"at": "timestamp", "entry": "json"},
    "today": {"as_of": "date"},
    "rows_read": _LOCATION,
    "decisions": {"asset": "varchar"} | _LOCATION | _REASON,
    "checkpoints": {"build": "bigint", "erasure_status": "varchar", "is_stored": "boolean"},
    "learned": {"build": "bigint", "id": "varchar", "source": "varchar", "via": "varchar"},
    "covered": {"request": "varchar"} | _LOCATION,
}


def mart_inputs(context: Context) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield each table's name and a chunk of it, with one model's rows in memory at a time."""
    workspace, ledger = context.workspace, context.workspace.ledger
    yield "ledger", pl.DataFrame(map(_ledger_row, ledger.lines()))
    yield "today", pl.DataFrame({"as_of": [today()]})
    if raw := ledger.current("raw"):
        yield "rows_read", context.table(raw, "index")
    sources = {file["path"]: file["source"] for file in (raw.details["files"] if raw else [])}
    source = pl.col("file").replace_strict(sources, default=None, return_dtype=pl.String)
    for build in current_builds(context):
        if "decisions" in build.tables:
            decisions = context.table(build, "decisions")
            yield "decisions", decisions.with_columns(asset=pl.lit(build.asset), source=source)
    if covered := rows_per_request(workspace, ledger.requests()).items():
        yield "covered", pl.concat(rows.with_columns(request=pl.lit(id)) for id, rows in covered)
    registered = [ledger.build(release.candidate.build) for release in ledger.history(Release)]
    newest_last = [*registered[::-1], *filter(None, map(ledger.current, model_specs(workspace)))]
    checkpoints = {build.version: build for build in newest_last}.values()
    progress = Progress("Reading the models' rows", len(checkpoints))
    for build in checkpoints:
        facts = {
            "build": build.number,
            "erasure_status": erasure_status(context, build),
            "is_stored": workspace.store.has("weights", build.version),
        }
        yield "checkpoints", pl.DataFrame([facts])
        via = context.table(build, "consumed").lazy().select("id", "via").unique()
        learned = learned_from(workspace, build).select("id", "source").join(via, on="id")
        yield "learned", learned.with_columns(build=pl.lit(build.number)).collect()
        progress.advance()


def current_builds(context: Context) -> list[Build]:
    """List the current build of every asset that has ever run, each after its inputs."""
    ledger = context.workspace.ledger
    assets = dict.fromkeys(build.asset for build in list(ledger.history(Build))[::-1])
    builds = filter(None, map(ledger.current, assets))
    return sorted(builds, key=lambda build: len(build.ancestors))


def _ledger_row(line: bytes) -> dict[str, object]:
    entry = {k: v for k, v in json.loads(line).items() if k not in _HASHES}
    header = {name: entry[name] for name in ("number", "kind", "topic")}
    return header | {"at": entry["at"].removesuffix("Z"), "entry": json.dumps(entry)}
