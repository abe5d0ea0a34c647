"""The metadata that Dagster shows for a build: ids and counts, never text from rows."""

from typing import Any

import dagster as dg

from headwater.records.schema import MEANINGS, SCHEMA
from headwater.steps.contract import Context
from headwater.steps.runner import Outcome
from headwater.storage.store import REPORT

COLUMNS = dg.TableSchema(
    [dg.TableColumn(name, str(dtype.base_type()), MEANINGS[name]) for name, dtype in SCHEMA.items()]
)


def describe(outcome: Outcome, context: Context) -> dict[str, Any]:
    build = outcome.build
    folder = context.workspace.store.path(build.namespace, build.version)
    metadata: dict[str, Any] = {}  # in the order shown, so the links come first
    if (report := folder / REPORT).exists():
        # A browser follows no link to a file, so this is MLflow's copy.
        if url := context.tracker.address_of(build.mlflow_run_id, f"/artifacts/{REPORT}"):
            metadata["Report"] = dg.MetadataValue.url(url)
        metadata["whole_report"] = str(report)
    if run_url := context.tracker.address_of(build.mlflow_run_id):
        metadata["mlflow_run"] = dg.MetadataValue.url(run_url)
    metadata |= {
        "version": build.version,
        "recomputed": not outcome.skipped,
        "path": str(folder),
        "mlflow_run_id": build.mlflow_run_id,
        "seconds": build.seconds,
        **build.metrics,
    }
    if build.computed or build.cached:
        metadata |= {"values_computed": build.computed, "values_cached": build.cached}
    if counts := build.counts:
        outcomes = [("kept", "", counts.rows)]
        outcomes += [("dropped", reason, n) for reason, n in counts.dropped.items()]
        outcomes += [("kept, but changed", reason, n) for reason, n in counts.changed.items()]
        table = ["| Fate | Reason | Rows |", "|---|---|--:|"]
        table += [f"| {fate} | {reason} | {n:,} |" for fate, reason, n in outcomes]
        metadata |= {"rows_in": counts.rows_in, "rows": counts.rows}
        metadata["accounting"] = dg.MetadataValue.md("\n".join(table))
        if build.namespace == "rows":
            metadata["dagster/row_count"] = counts.rows
            metadata["dagster/column_schema"] = COLUMNS
    for name, value in build.details.items():
        if isinstance(value, dict | list):
            metadata[name] = dg.MetadataValue.json(value)
    return metadata
