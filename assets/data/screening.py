"""Run the filter's dbt build: apply the rules to new chunks, then split and deduplicate."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from headwater.assets.sql.dbt import data_tests, invoke, manifest
from headwater.assets.sql.rules import prepare_project, read_results
from headwater.curation.filtering.texts import dbt_input
from headwater.ledger.entries import CheckResult
from headwater.records.chunks import Chunk, by_chunk
from headwater.steps.contract import Attempt, Context
from headwater.steps.work import Work

_JUDGING = "Judging rows"


def screen(
    context: Context,
    attempt: Attempt,
    work: Work,
    raw: Sequence[Chunk],
    outline: pl.DataFrame,
    rules: list[Path],
) -> tuple[pl.DataFrame, pl.DataFrame, list[CheckResult]]:
    """Return the kept rows' splits, the decisions on the others, and the results of dbt's tests."""
    settings = context.settings.filter
    # A user's rule may compare rows across chunks, so with any such rule nothing is cached.
    cached = {} if rules else work.recall(_JUDGING, raw, "broken")
    new = [number for number in range(len(raw)) if number not in cached]
    extract = partial(dbt_input, bool(settings.languages))
    texts = work.once().map("Preparing the rules' input", extract, [raw[number] for number in new])
    no_reasons = pl.DataFrame(schema={"id": pl.String, "reason": pl.String})
    rows = outline.select("id", "source", "time", "copy_key", "opening")
    rows = rows.join(pl.concat([no_reasons, *cached.values()]), on="id", how="left")
    files = [folder / "texts.parquet" for folder in texts.folders]
    project = prepare_project(attempt.folder, files, rows, settings, rules)
    results = invoke(project, "build", "--exclude-resource-type", "unit_test")
    failures = {result["unique_id"]: result["failures"] for result in results}
    splits, decisions, broken = read_results(project)
    per_chunk = list(by_chunk(broken.join(outline.select("id", "chunk"), on="id"), len(raw)))
    if not rules:
        for number in new:
            work.remember(_JUDGING, raw[number], {"broken": per_chunk[number]})
    tests = [
        check.result(failures[test_id] == 0, f"dbt found {failures[test_id]:,} failures.")
        for test_id, (_, check) in data_tests(manifest()).items()
    ]
    return splits, decisions, tests
