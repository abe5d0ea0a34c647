"""Run the filter's dbt build: apply the rules to new chunks, then split and deduplicate."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from headwater.assets.sql.dbt import data_tests, invoke, manifest
from headwater.assets.sql.rules import prepare_project, read_results
from headwater.curation.filtering.texts import dbt_input
from headwater.curation.intake.rows import fold
from headwater.ledger.entries import CheckResult
from headwater.records.chunks import Chunk, by_chunk
from headwater.steps.contract import Attempt, Context
from headwater.steps.work import Work

_JUDGING = "Judging rows"


class Screening(NamedTuple):
    splits: pl.DataFrame  # of the rows that passed
    decisions: pl.DataFrame  # on the others
    poor_replies: pl.DataFrame  # the `id`, `turn` and `reason` of each, in chats that have better
    tests: list[CheckResult]


def screen(
    context: Context,
    attempt: Attempt,
    work: Work,
    raw: Sequence[Chunk],
    outline: pl.DataFrame,
    rules: list[Path],
) -> Screening:
    """Apply the built-in rules and the project's own."""
    settings = context.settings.filter
    # A user's rule may compare rows across chunks, so with any such rule nothing is cached.
    cached = {} if rules else work.recall(_JUDGING, raw, "broken")
    new = [number for number in range(len(raw)) if number not in cached]
    sources = context.current("raw").fingerprint.parameters["sources"].values()
    kept = sorted({fold(path) for source in sources for path in source.get("keep", ())})
    extract = partial(dbt_input, bool(settings.languages), kept)
    texts = work.once().map("Preparing the rules' input", extract, [raw[number] for number in new])
    no_reasons = pl.DataFrame(schema={"id": pl.String, "reason": pl.String})
    rows = outline.select("id", "source", "time", "copy_key", "opening")
    rows = rows.join(pl.concat([no_reasons, *cached.values()]), on="id", how="left")
    files = [folder / "texts.parquet" for folder in texts.folders]
    project = prepare_project(attempt.folder, files, rows, settings, rules, kept)
    results = invoke(project, "build", "--exclude-resource-type", "unit_test")
    failures = {result["unique_id"]: result["failures"] for result in results}
    found, chunk_of = read_results(project), outline.select("id", "chunk")
    poor = [found["poor"]]
    if not rules:
        poor += work.recall(_JUDGING, raw, "poor").values()
        per_chunk = {
            name: list(by_chunk(found[name].join(chunk_of, on="id"), len(raw)))
            for name in ("broken", "poor")
        }
        for number in new:
            work.remember(_JUDGING, raw[number], {n: per_chunk[n][number] for n in per_chunk})
    tests = [
        check.result(failures[test_id] == 0, f"dbt found {failures[test_id]:,} failures.")
        for test_id, (_, check) in data_tests(manifest()).items()
    ]
    return Screening(found["splits"], found["decisions"], pl.concat(poor), tests)
