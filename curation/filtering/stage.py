"""What follows the dbt rules: the filters that look beyond one row."""

from collections.abc import Sequence

import polars as pl

from headwater.curation.filtering.contamination import find_contaminated
from headwater.curation.filtering.near_duplicates import find_leaks, find_near_duplicates
from headwater.records import DECISIONS, conform


def compare_rows(
    rows: pl.DataFrame, questions: Sequence[str], similarity: float
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows that remain, and the decisions. Each filter sees only what the last one kept."""
    decisions = []

    def remove(found: pl.DataFrame, action: str, reason: str) -> pl.DataFrame:
        decisions.append(
            conform(found.with_columns(action=pl.lit(action), reason=pl.lit(reason)), DECISIONS)
        )
        return rows.join(found, on="id", how="anti")

    if questions:
        rows = remove(find_contaminated(rows, questions).to_frame(), "dropped", "in_evaluation_set")
    # Before near-duplicates, so that a training row never gives way to a test row's copy of it.
    rows = remove(find_leaks(rows, similarity).to_frame(), "dropped", "prompt_in_train")
    rows = remove(find_near_duplicates(rows, similarity), "merged", "near_duplicate")
    return rows, pl.concat(decisions)
