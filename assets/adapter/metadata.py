"""What Dagster shows about a version: ids and counts, never text."""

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
    metadata: dict[str, Any] = {
        "version": build.version,
        "recomputed": not outcome.skipped,
        "path": dg.MetadataValue.path(context.workspace.store.path(build.namespace, build.version)),
        "mlflow_run_id": build.mlflow_run_id,
        "seconds": build.seconds,
        **build.metrics,
    }
    if page := context.tracker.address_of(build.mlflow_run_id):
        metadata["mlflow_run"] = dg.MetadataValue.url(page)
    if (report := context.workspace.store.path(build.namespace, build.version) / REPORT).exists():
        metadata["whole_report"] = dg.MetadataValue.path(report)
        if page:  # a browser follows no link to a file, so this is MLflow's copy
            metadata["report"] = dg.MetadataValue.url(f"{page}/artifacts/{REPORT}")
    if build.computed or build.cached:
        metadata |= {"values_computed": build.computed, "values_cached": build.cached}
    if counts := build.counts:
        fates = [("kept", "", counts.rows)]
        fates += [("dropped", reason, n) for reason, n in counts.dropped.items()]
        fates += [("kept, but changed", reason, n) for reason, n in counts.changed.items()]
        table = ["| Fate | Reason | Rows |", "|---|---|--:|"]
        table += [f"| {fate} | {reason} | {n:,} |" for fate, reason, n in fates]
        metadata |= {"rows_in": counts.rows_in, "rows": counts.rows}
        metadata["accounting"] = dg.MetadataValue.md("\n".join(table))
        if build.namespace == "rows":
            metadata["dagster/row_count"] = counts.rows
            metadata["dagster/column_schema"] = COLUMNS
    return metadata | {
        name: dg.MetadataValue.json(value)
        for name, value in build.details.items()
        if isinstance(value, dict | list)
    }
