"""The `filtered` step: drop bad and duplicate rows, and split the rest into train and test."""

from functools import partial
from pathlib import Path
from typing import Any

from headwater.assets.data.checking import check_version
from headwater.assets.inputs.files import file_named
from headwater.checks.labels import PROFILE_CHECKS, check_profile
from headwater.checks.suites import data_checks
from headwater.hashing import digest
from headwater.ledger.entries import Build, CheckResult
from headwater.steps.contract import Attempt, Chunks, Context, Step

# Layouts in which the better reply may be on either side.
_SIDE_BY_SIDE = {"arena", "side-by-side", "label-studio", "argilla", "argilla-records", "shp"}


class Filtered(Step):
    """Rows that pass the dbt rules, without duplicates or benchmark text, split by prompt."""

    name = "filtered"
    version = 2
    libraries = ("duckdb", "polars")
    group = "data"
    kinds = frozenset({"dbt", "duckdb"})
    inputs = ("raw",)
    checks = (*PROFILE_CHECKS, *data_checks("filtered"))

    def prepare(self, context: Context) -> None:
        _evaluation_files(context)
        if languages := context.settings.filter.languages:
            from headwater.curation.filtering.language import require_known

            require_known(languages, "filter.languages")

    def parameters(self, context: Context) -> dict[str, Any]:
        settings, hash_of = context.settings.filter, context.workspace.cache.digest_file
        terms = settings.block_list  # they may be names, so the hash is keyed
        return settings.model_dump() | {
            "seed": context.settings.seed,
            "block_list": context.workspace.key.hash("block list", terms) if terms else None,
            "decontaminate": sorted(map(hash_of, _evaluation_files(context).values())),
            "rules": digest({rule.name: hash_of(rule) for rule in _rules(context)}),
        }

    def compute(self, context: Context, attempt: Attempt) -> Chunks:
        import polars as pl

        from headwater.assets.data.screening import screen
        from headwater.curation.filtering.contamination import read_questions
        from headwater.curation.filtering.profile import profile
        from headwater.curation.filtering.stage import compare_rows, describe, with_splits
        from headwater.records.chunks import by_chunk, gather
        from headwater.steps.work import Work

        settings, raw = context.settings.filter, context.chunks("raw")
        questions = []
        for name, path in _evaluation_files(context).items():
            questions += read_questions(path, name, settings.decontaminate_field)
        work = Work(context, attempt, self.parameters(context), context.count("raw"))
        sign = partial(describe, questions, context.settings.seed)
        described = work.map("Signing rows", sign, raw)
        outline = described.table("outline").with_row_index("place")
        splits, by_rules, poor, tests = screen(
            context, attempt, work, raw, outline, _rules(context)
        )
        kept, by_comparison = compare_rows(
            outline.join(splits, on="id"),
            partial(described.column, "keys"),
            partial(gather, raw),
            settings.near_duplicate_similarity,
        )
        decisions = pl.concat([by_rules, by_comparison], how="diagonal")
        masks = poor.group_by("id").agg(turns=pl.col("turn").sort(), reason=pl.col("reason").min())
        placed = kept.select("id", "split", "chunk").join(masks, on="id", how="left")
        result = work.map("Splitting rows", with_splits, raw, by_chunk(placed, len(raw)))
        return Chunks(
            result.chunks,
            pl.concat([decisions, result.table("decisions").drop("chunk")], how="diagonal"),
            metrics={f"{name}_rows": kept.filter(split=name).height for name in ("train", "test")},
            details={
                "dbt_tests": [result.model_dump() for result in tests],
                "profile": profile(outline, kept, decisions, _side_by_side_sources(context)),
            },
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return [
            *(CheckResult(**result) for result in build.details["dbt_tests"]),
            *check_version(context, build),
            *check_profile(build.details["profile"], context.settings.checks),
        ]


def _rules(context: Context) -> list[Path]:
    return sorted((context.workspace.folder / "rules").glob("[!.]*.sql"))


def _evaluation_files(context: Context) -> dict[str, Path]:
    names = context.settings.filter.decontaminate
    return {name: file_named(context, name, "filter.decontaminate") for name in names}


def _side_by_side_sources(context: Context) -> set[str]:
    files = context.current("raw").details["files"]
    others = {file["source"] for file in files if not set(file["layouts"]) <= _SIDE_BY_SIDE}
    return {file["source"] for file in files} - others
