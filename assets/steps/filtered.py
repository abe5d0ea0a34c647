import shutil
from typing import Any

from headwater.checks.suites import check_rows, data_checks
from headwater.ledger.entries import Build, Verdict
from headwater.steps.contract import Attempt, Context, Rows, Step


class Filtered(Step):
    """Rows that pass the dbt rules, without exact duplicates, split by opening prompt."""

    name = "filtered"
    group = "data"
    kinds = frozenset({"dbt", "duckdb"})
    inputs = ("raw",)
    checks = data_checks("filtered")

    def parameters(self, context: Context) -> dict[str, Any]:
        return context.settings.filter.model_dump() | {"seed": context.settings.seed}

    def compute(self, context: Context, attempt: Attempt) -> Rows:
        import duckdb
        import polars as pl

        from headwater.assets.dbt import DATABASE, data_tests, invoke, manifest, parsed_project
        from headwater.records import opening_prompt

        project = shutil.copytree(parsed_project(), attempt.folder / "dbt")
        inputs = {
            "raw": context.rows("raw").with_columns(opening_prompt()),
            "settings": pl.DataFrame([self.parameters(context)]),
        }
        with duckdb.connect(project / DATABASE) as db:
            db.execute("create schema input")
            for name, frame in inputs.items():
                db.from_arrow(frame.to_arrow()).create(f"input.{name}")
        results = invoke(project, "build", "--exclude-resource-type", "unit_test")
        with duckdb.connect(project / DATABASE, read_only=True) as db:
            rows, decisions = db.table("filtered").pl(), db.table("filter_decisions").pl()
        failures = {result["unique_id"]: result["failures"] for result in results}
        tests = [
            check.verdict(failures[test_id] == 0, f"dbt found {failures[test_id]:,} failures.")
            for test_id, (_, check) in data_tests(manifest()).items()
        ]
        return Rows(
            rows,
            decisions,
            metrics={
                f"{split}_rows": rows.filter(split=split).height for split in ("train", "test")
            },
            details={"dbt_tests": [verdict.model_dump() for verdict in tests]},
        )

    def check(self, context: Context, build: Build) -> list[Verdict]:
        dbt_tests = [Verdict(**verdict) for verdict in build.details["dbt_tests"]]
        return dbt_tests + check_rows(self.name, context.rows(build), context.settings.checks)
