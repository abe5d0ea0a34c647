"""One dbt build: the rules judge the new pieces, and then every row is split and deduplicated."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl

from headwater.assets.sql.dbt import data_tests, invoke, manifest
from headwater.assets.sql.rules import prepare_project, read_results
from headwater.curation.filtering.texts import for_rules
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
    """The remaining rows' splits, the decisions on the others, and dbt's tests."""
    settings = context.settings.filter
    # A rule of the user's may compare rows, so its verdicts are never taken from an earlier run.
    earlier = {} if rules else work.recall(_JUDGING, raw, "broken")
    new = [at for at in range(len(raw)) if at not in earlier]
    texts = work.once().map(
        "Preparing the rules' input",
        partial(for_rules, bool(settings.languages)),
        [raw[at] for at in new],
    )
    known = pl.concat(
        [pl.DataFrame(schema={"id": pl.String, "reason": pl.String}), *earlier.values()]
    )
    rows = outline.select("id", "source", "time", "copy_key", "opening").join(
        known, on="id", how="left"
    )
    files = [folder / "texts.parquet" for folder in texts.folders]
    project = prepare_project(attempt.folder, files, rows, settings, rules)
    failures = {
        own["unique_id"]: own["failures"]
        for own in invoke(project, "build", "--exclude-resource-type", "unit_test")
    }
    splits, decisions, broken = read_results(project)
    each = list(by_chunk(broken.join(outline.select("id", "piece"), on="id"), len(raw)))
    for at in () if rules else new:
        work.remember(_JUDGING, raw[at], {"broken": each[at]})
    tests = [
        check.result(failures[test_id] == 0, f"dbt found {failures[test_id]:,} failures.")
        for test_id, (_, check) in data_tests(manifest()).items()
    ]
    return splits, decisions, tests
