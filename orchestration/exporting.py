"""Write an asset's rows to a file, or a policy to a folder, and record that in the ledger."""

import json
from pathlib import Path

from headwater.assets.graph import graph_for
from headwater.audit.export import (
    export_rows,
    record_export,
    require_no_erasure,
    require_writable,
    write_objects,
)
from headwater.errors import InputError
from headwater.ledger.entries import Build
from headwater.orchestration.policies import export_policy, names_a_model
from headwater.orchestration.views import find_build
from headwater.progress import log
from headwater.records.schema import Row, conform
from headwater.steps.contract import Context
from headwater.steps.freshness import require_sound
from headwater.storage.store import SAMPLES


def export_asset(context: Context, asset: str, path: Path, format: str | None, force: bool) -> int:
    """Return the number of rows written, which is 0 for a policy."""
    context.workspace.require_writable()  # or the export would go unrecorded
    if names_a_model(context, asset):
        export_policy(context, asset, path, force)
        return 0
    require_no_erasure(context)
    name = asset.removesuffix(".samples")
    build = find_build(context, name, latest=False)
    if build.namespace != "rows" and name not in ("evaluation", "suites"):
        raise InputError(f"{name} holds no rows. `headwater show {name}` gives its path.")
    require_sound(graph_for(context.settings), context, (name,), f"export {name}", checks=False)
    require_writable(context, path, force)
    if build.namespace == "rows":
        chunks = context.chunks(build)
        written = export_rows(lambda: (conform(chunk.read()) for chunk in chunks), path, format)
        if left_out := context.count(name) - written.count:
            log.warning(f"Left out {left_out:,} rows that this format cannot hold.")
    elif format in (None, "csv", "parquet"):
        results = _scores(context, build) if asset == "evaluation" else _samples(context, build)
        written = write_objects(lambda: [results], path, format)
    else:
        raise InputError(f"{format} is a format for training. Leave it out, or use csv or parquet.")
    record_export(context, build, path, written=written)
    return written.count


def _scores(context: Context, evaluation: Build) -> list[Row]:
    """Return each held-out comparison, with each scorer's margin in a column of its name."""
    scores = context.table(evaluation, "scores")
    return scores.pivot("scorer", values="margin", aggregate_function="first").to_dicts()


def _samples(context: Context, build: Build) -> list[Row]:
    if not (path := context.folder(build) / SAMPLES).exists():
        raise InputError(f"{build.asset} is out of date. `headwater run` builds it again.")
    with path.open(encoding="utf-8") as lines:
        return list(map(json.loads, lines))
