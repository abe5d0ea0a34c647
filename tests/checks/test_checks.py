import numpy as np
import polars as pl
import pytest

from headwater.checks.gate import judge
from headwater.checks.models import check_checkpoint, check_sample_size
from headwater.checks.suites import check_rows
from headwater.models.weights import count_non_finite
from headwater.settings.gate import Gate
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


def interval(name, low, high):
    return {name: (low + high) / 2, f"{name}_low": low, f"{name}_high": high}


GOOD = interval("accuracy", 0.6, 0.8)


@pytest.mark.parametrize(
    ("metrics", "pairs", "tainted_rows", "champion", "outcome"),
    [
        (GOOD, 50, 0, "none", "promoted"),
        (interval("accuracy", 0.5, 0.8), 50, 0, "none", "inconclusive"),
        (interval("accuracy", 0.2, 0.4), 50, 0, "none", "held"),
        (GOOD, 29, 0, "none", "inconclusive"),
        (GOOD, 50, 1, "none", "held"),
        (GOOD, 50, 1, "the candidate", "held"),
        (GOOD, 50, 0, "the candidate", "unchanged"),
        (GOOD | interval("gain", -0.04, 0.0), 50, 0, "clean", "promoted"),
        (GOOD | interval("gain", -0.06, 0.1), 50, 0, "clean", "inconclusive"),
        (GOOD | interval("gain", -0.3, -0.1), 50, 0, "clean", "held"),
        (GOOD | interval("gain", -0.3, -0.1), 50, 0, "tainted", "promoted"),
        (GOOD, 50, 0, "clean", "inconclusive"),
        (GOOD | interval("writing.repetition_change", 0.1, 0.5), 50, 0, "none", "held"),
        (GOOD | interval("writing.repetition_change", -0.1, 0.7), 50, 0, "none", "promoted"),
        (GOOD | interval("writing.stop_rate_change", -0.9, -0.3), 50, 0, "none", "held"),
        (GOOD | interval("writing.stop_rate_change", 0.3, 0.9), 50, 0, "none", "promoted"),
        (GOOD | interval("writing.leaks_change", 0.1, 0.4), 50, 0, "none", "held"),
        (GOOD | interval("writing.divergence_change", 2.0, 3.0), 50, 0, "none", "held"),
    ],
)
def test_the_gate(metrics, pairs, tainted_rows, champion, outcome):
    sample_size = check_sample_size("policy", pairs, minimum=30)
    assert judge(metrics, sample_size, tainted_rows, champion, Gate()).outcome == outcome
