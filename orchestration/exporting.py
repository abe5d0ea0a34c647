"""Write an asset's rows to a file, or a model to a folder, and record that in the ledger."""

import json
from pathlib import Path

from headwater.assets.graph import graph_of
from headwater.audit.export import (
    export_version,
    record_export,
    require_no_erasure,
    require_writable,
    write_objects,
)
from headwater.audit.outside_models import imported_policy, imports_reached
from headwater.errors import HeadwaterError, InputError, without_text
from headwater.ledger.entries import Build, Export
from headwater.orchestration.policies import export_model, names_a_model
from headwater.orchestration.views import find_build
from headwater.progress import log
from headwater.records.schema import Row
from headwater.steps.contract import Context
from headwater.steps.freshness import require_sound
from headwater.storage.store import SAMPLES

_RESULTS = ("evaluation", "suites")


def export_asset(
    context: Context,
    asset: str,
    path: Path,
    format: str | None,
    force: bool,
    split: str | None = None,
) -> int:
    """Return the number of rows written, which is 0 for a model."""
    context.workspace.require_writable()  # or the export would go unrecorded
    is_model = names_a_model(context, asset)
    if split and (is_model or asset.partition(".")[0] in _RESULTS):
        raise InputError("Only a data version has splits. Leave --split out.")
    if is_model:
        export_model(context, asset, path, force)
        return 0
    require_no_erasure(context)
    name = asset.removesuffix(".samples")
    build = find_build(context, name, latest=False)
    if build.namespace != "rows" and name not in _RESULTS:
        raise InputError(f"{name} holds no rows. `headwater show {name}` gives its path.")
    require_sound(graph_of(context), context, (name,), f"export {name}", checks=False)
    require_writable(context, path, force)
    if build.namespace == "rows":
        return export_version(context, build, path, format, split)
    if format not in (None, "csv", "parquet"):
        raise InputError(f"{format} is a format for training. Leave it out, or use csv or parquet.")
    results = _scores(context, build) if asset == "evaluation" else _samples(context, build)
    written = write_objects(lambda: [results], path, format)
    record_export(context, build, path, written=written)
    return written.count


def write_clean_export(context: Context) -> str | None:
    """If an erasure reaches the imported policy, export its rows again, and return the path."""
    workspace, ledger = context.workspace, context.workspace.ledger
    reached = imports_reached(workspace, ledger.requests("erasing"))
    if (policy := imported_policy(workspace)) not in reached:
        return None
    assert policy
    number = policy.fingerprint.parameters["imported"]["export"]
    old = next(export for export in ledger.history(Export) if export.number == number)
    build = context.current(old.asset)
    path = workspace.folder / "exports" / f"{old.asset}-{build.version[:12]}{Path(old.path).suffix}"
    try:
        require_sound(graph_of(context), context, (old.asset,), "export", checks=False)
        is_resumed = any(export.path == str(path) for export in ledger.history(Export))
        require_writable(context, path, force=is_resumed)
        path.parent.mkdir(exist_ok=True)
        export_version(context, build, path, old.format, old.split)
    except (HeadwaterError, OSError) as error:  # the receipt must not wait for it
        log.warning(f"No clean export was written. {without_text(error, 'Writing it')}")
        return None
    return str(path)


def _scores(context: Context, evaluation: Build) -> list[Row]:
    """Return each held-out comparison, with each scorer's margin in a column of its name."""
    scores = context.table(evaluation, "scores")
    return scores.pivot("scorer", values="margin", aggregate_function="first").to_dicts()


def _samples(context: Context, build: Build) -> list[Row]:
    if not (path := context.folder(build) / SAMPLES).exists():
        raise InputError(f"{build.asset} is out of date. `headwater run` builds it again.")
    with path.open(encoding="utf-8") as lines:
        return list(map(json.loads, lines))
