from pathlib import Path
from typing import Any

from headwater.checks.labels import PROFILE_CHECKS, check_profile
from headwater.checks.suites import check_rows, data_checks
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build, Review, Verdict
from headwater.steps.code import code_version
from headwater.steps.contract import Attempt, Context, Rows, Step

# Layouts in which the better reply may be on either side.
_SIDE_BY_SIDE = {"arena", "side-by-side", "label-studio"}


class Filtered(Step):
    """Rows that pass the dbt rules, without duplicates or benchmark text, split by prompt."""

    name = "filtered"
    group = "data"
    kinds = frozenset({"dbt", "duckdb"})
    inputs = ("raw",)
    checks = (*PROFILE_CHECKS, *data_checks("filtered"))

    def prepare(self, context: Context) -> None:
        _evaluation_files(context)
        if languages := context.settings.filter.languages:
            from headwater.curation.filtering.language import require_known

            require_known(languages)

    def parameters(self, context: Context) -> dict[str, Any]:
        settings, hash_of = context.settings.filter, context.workspace.cache.digest_file
        blocked = (
            context.workspace.key.hash("block list", settings.block_list)
            if settings.block_list
            else None
        )
        return settings.model_dump() | {
            "seed": context.settings.seed,
            "sql": code_version("headwater.dbt_project.filtering"),
            "block_list": blocked,  # it may hold names
            "decontaminate": sorted(map(hash_of, _evaluation_files(context).values())),
            "rules": digest({rule.name: hash_of(rule) for rule in _rules(context)}),
        }

    def compute(self, context: Context, attempt: Attempt) -> Rows:
        import polars as pl

        from headwater.assets.dbt import data_tests, invoke, manifest
        from headwater.assets.sql_rules import prepare_project, read_results
        from headwater.curation.filtering.contamination import read_questions
        from headwater.curation.filtering.profile import profile
        from headwater.curation.filtering.stage import compare_rows
        from headwater.records import conform

        settings, raw = context.settings.filter, context.rows("raw")
        files = _evaluation_files(context).items()
        questions = [
            q
            for name, path in files
            for q in read_questions(path, name, settings.decontaminate_field)
        ]
        project = prepare_project(
            attempt.folder, raw, settings, context.settings.seed, _rules(context)
        )
        results = invoke(project, "build", "--exclude-resource-type", "unit_test")
        splits, by_rules = read_results(project)
        screened = conform(raw.drop("split").join(splits, on="id"))
        rows, by_comparison = compare_rows(screened, questions, settings.near_duplicate_similarity)
        decisions = pl.concat([by_rules, by_comparison], how="diagonal")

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
            details={
                "dbt_tests": [verdict.model_dump() for verdict in tests],
                "profile": profile(raw, rows, decisions, _side_by_side_sources(context)),
            },
        )

    def check(self, context: Context, build: Build) -> list[Verdict]:
        ledger, limits = context.workspace.ledger, context.settings.checks
        earlier = (
            r
            for r in ledger.history(Review, self.name)
            if not r.failures and r.version != build.version
        )
        previous = next((ledger.build(review.build).details["profile"] for review in earlier), None)
        return [
            *(Verdict(**verdict) for verdict in build.details["dbt_tests"]),
            *check_rows(self.name, context.rows(build), limits),
            *check_profile(build.details["profile"], previous, limits),
        ]


def _rules(context: Context) -> list[Path]:
    return sorted((context.workspace.folder / "rules").glob("[!.]*.sql"))


def _evaluation_files(context: Context) -> dict[str, Path]:
    names = context.settings.filter.decontaminate
    files = {name: context.workspace.folder / Path(name).expanduser() for name in names}
    for name, path in files.items():
        if not path.is_file():
            raise InputError(f"filter.decontaminate names {name}, which is not a file. Correct it.")
    return files


def _side_by_side_sources(context: Context) -> set[str]:
    files = context.current("raw").details["files"]
    others = {file["source"] for file in files if not set(file["layouts"]) <= _SIDE_BY_SIDE}
    return {file["source"] for file in files} - others
