import numpy as np
import polars as pl
import pytest

from headwater.checks.models import check_checkpoint
from headwater.checks.suites import check_rows
from headwater.models.weights import count_non_finite
from headwater.settings.schema import Checks
from support import feedback, frame_of


def failed(results):
    return [result.check for result in results if not result.passed]


@pytest.mark.parametrize(
    ("asset", "damage", "findings", "check"),
    [
        ("raw", {"id": pl.lit("same")}, {}, "unique_ids"),
        ("raw", {"label": pl.lit(None, pl.Float64)}, {}, "labels_in_range"),
        ("raw", {"prompt": pl.col("b")}, {}, "has_a_prompt"),
        ("filtered", {}, {}, "has_a_split"),
        ("minimized", {}, {"findings": pl.Series([0, 0, 1])}, "no_personal_data"),
        ("unlearned", {}, {"restricted": pl.Series([False, True, False])}, "nothing_restricted"),
        ("relabelled", {"label": pl.lit(0.5)}, {}, "labels_decided"),
    ],
)
def test_each_expectation_can_fail_and_reports_only_counts(
    tmp_path, asset, damage, findings, check
):
    rows = frame_of(tmp_path, feedback(3)).with_columns(**damage)
    results = check_rows(asset, rows, Checks(), **findings)
    assert failed(results) == [check]
    assert "Question" not in str(results)


def test_an_empty_version_fails_and_does_not_crash(tmp_path):
    assert failed(check_rows("raw", frame_of(tmp_path, []), Checks())) == ["enough_rows"]


def test_a_broken_checkpoint_fails():
    non_finite = count_non_finite({"w": np.array([1.0, np.nan, np.inf])})
    assert failed(check_checkpoint("v", "v", non_finite)) == ["finite_weights"]
    assert failed(check_checkpoint("v", "w", 0)) == ["reloads"]
