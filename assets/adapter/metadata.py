"""What Dagster shows about a version: ids and counts, never text."""

from typing import Any

import dagster as dg

from headwater.records import SCHEMA
from headwater.steps.contract import Context
from headwater.steps.runner import Outcome
from headwater.store import REPORT


def describe(outcome: Outcome, context: Context) -> dict[str, Any]:
    build = outcome.build
    metadata: dict[str, Any] = {
        "version": build.version,
        "recomputed": not outcome.skipped,
        "path": dg.MetadataValue.path(context.workspace.store.path(build.shelf, build.version)),
        "mlflow_run_id": build.mlflow_run_id,
        **build.metrics,
    }
    if (report := context.workspace.store.path(build.shelf, build.version) / REPORT).exists():
        metadata["report"] = dg.MetadataValue.url(report.as_uri())
    if counts := build.counts:
        fates = [("kept", "", counts.rows)]
        fates += [("dropped", reason, n) for reason, n in counts.dropped.items()]
        fates += [("kept, but changed", reason, n) for reason, n in counts.changed.items()]
        table = ["| Fate | Reason | Rows |", "|---|---|--:|"]
        table += [f"| {fate} | {reason} | {n:,} |" for fate, reason, n in fates]
        metadata |= {"rows_in": counts.rows_in, "rows": counts.rows}
        metadata["accounting"] = dg.MetadataValue.md("\n".join(table))
        if build.shelf == "rows":
            columns = [
                dg.TableColumn(name, str(dtype.base_type())) for name, dtype in SCHEMA.items()
            ]
            metadata["dagster/row_count"] = counts.rows
            metadata["dagster/column_schema"] = dg.TableSchema(columns)
    return metadata | {
        name: dg.MetadataValue.json(value)
        for name, value in build.details.items()
        if isinstance(value, dict | list)
    }
