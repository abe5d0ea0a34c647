"""The gate's conditions, on metrics that are written by hand or simulated."""

from datetime import UTC, datetime

import numpy as np
import pytest

from headwater.checks.evidence import (
    GateMetric,
    decisive,
    other_conditions,
    quality_condition,
    writing_condition,
)
from headwater.checks.gate import judge, passed_checks
from headwater.ledger.entries import Condition
from headwater.models.comparison import Ranked
from headwater.records.comparisons import Comparison
from headwater.records.examples import Origin, Pair
from headwater.settings.gate import Gate
from headwater.stats.intervals import length_controlled, rate_change
from headwater.steps.contract import Check


def interval(name, low, high):
    return {name: (low + high) / 2, f"{name}_low": low, f"{name}_high": high}


GOOD = {"pairs": 50} | interval("accuracy", 0.6, 0.8) | interval("accuracy_over_base", 0.01, 0.2)
MEASURES = ["leaks", "placeholders", "empty", "repetition", "stop_rate", "divergence"]
WRITES_WELL = {"writing.prompts": 40} | interval("writing.length_growth", -0.1, 0.1)
for measure in MEASURES:
    WRITES_WELL |= interval(f"writing.{measure}_change", -0.05, 0.05)


@pytest.mark.parametrize(
    ("metrics", "result"),
    [
        ({}, "passed"),
        ({"pairs": 29}, "inconclusive"),
        (interval("accuracy", 0.5, 0.8), "inconclusive"),
        (interval("accuracy", 0.4, 0.6), "held"),
        (interval("accuracy_over_base", -0.01, 0.2), "inconclusive"),
        (interval("accuracy_over_base", -0.2, -0.1), "held"),
        (interval("accuracy_over_base", -0.1, 0.1) | interval("base.accuracy", 0.9, 1), "passed"),
        (interval("accuracy_over_base", -0.2, 0.1) | interval("base.accuracy", 0.9, 1), "held"),
        (interval("gain", -0.04, 0.0), "passed"),
        (interval("gain", -0.06, 0.1), "inconclusive"),
        (interval("gain", -0.3, -0.1), "held"),
        (interval("gain", -0.04, 0.0) | interval("accuracy_over_best", -0.08, -0.04), "held"),
    ],
)
def test_a_model_must_beat_its_baseline_and_match_the_best(metrics, result):
    assert quality_condition(GOOD | metrics, GateMetric("accuracy"), 0.05, 30).result == result


@pytest.mark.parametrize(
    ("measure", "low", "high", "result"),
    [
        ("repetition_change", 0.3, 0.5, "held"),
        ("repetition_change", -0.1, 0.7, "inconclusive"),
        ("stop_rate_change", -0.9, -0.6, "held"),
        ("stop_rate_change", 0.3, 0.9, "passed"),
        ("placeholders_change", 0.2, 0.4, "held"),
        ("length_growth", 0.3, 0.6, "held"),
        ("length_growth", -0.9, -0.5, "passed"),
        ("divergence_change", 2.5, 3.0, "held"),
    ],
)
def test_each_change_in_the_writing_must_be_shown_to_be_within_its_limit(
    measure, low, high, result
):
    metrics = WRITES_WELL | interval(f"writing.{measure}", low, high)
    assert writing_condition(metrics, Gate()).result == result


@pytest.mark.parametrize(("leaks", "prompts", "passes"), [(3, 16, 0), (0, 16, 0), (0, 40, 1)])
def test_it_takes_enough_prompts_to_see_the_rate_that_is_guarded(leaks, prompts, passes):
    change = rate_change(np.arange(prompts) < leaks, np.zeros(prompts))
    metrics = WRITES_WELL | change.named("writing.leaks_change")
    assert (writing_condition(metrics, Gate()).result == "passed") == passes
    assert writing_condition({"writing.prompts": 0}, Gate()).result == "inconclusive"


@pytest.mark.parametrize(
    ("metrics", "result"),
    [
        ({"ability": 0.5, "base.ability": 0.9} | interval("ability_change", -0.6, -0.2), "held"),
        (interval("judge.win_rate", 0.1, 0.3) | interval("judge.agreement", 0.6, 0.8), "held"),
        (interval("judge.win_rate", 0.1, 0.3) | interval("judge.agreement", 0.4, 0.8), "passed"),
        ({"suites.a.cases": 9, "suites.a.pass_rate": 0.5, "suites.a.base.pass_rate": 0.6}, "held"),
        (
            {"suites.a.cases": 9, "suites.a.pass_rate": 0.6, "suites.a.base.pass_rate": 0.6},
            "passed",
        ),
    ],
)
def test_forgetting_a_believed_judge_and_a_suite_can_each_hold_a_policy(metrics, result):
    assert decisive(other_conditions(WRITES_WELL | metrics, [], Gate(), True)).result == result


def test_a_fall_in_one_segment_holds_a_model_that_is_better_overall():
    segments = ["billing"] * 40 + ["other"] * 360
    origins = [
        Origin(
            id=str(n),
            opening=str(n),
            segment=segment,
            time=datetime(2026, 1, 1 + n % 28, tzinfo=UTC),
        )
        for n, segment in enumerate(segments)
    ]
    candidate, champion = np.ones(400), np.ones(400)
    candidate[:20] = champion[40:140] = -1
    compared = [Comparison.of(Pair(origin, [], [], [])) for origin in origins]
    ranked = Ranked(compared, {"candidate": candidate, "champion": champion})
    assert ranked.metrics()["gain"] == pytest.approx(0.2)
    falls = {row["name"]: (row["pairs"], row["fall"]) for row in ranked.slices()}
    assert falls == {"billing": (40, 0.5), "other": (360, 0), "to 2026-01-28": (98, 0)}
    [condition] = other_conditions({}, ranked.slices(), Gate(), False)
    assert (condition.result, "segment billing" in condition.finding) == ("held", True)


def test_a_judge_that_only_likes_length_gives_a_half_at_equal_length():
    extra = np.random.default_rng(0).normal(40, 60, 400)
    won = np.random.default_rng(1).random(400) < 0.5 + 0.4 * np.tanh(extra / 72)
    estimate = length_controlled(won.astype(float), extra)
    assert estimate.low < 0.5 < estimate.high < won.mean()


def test_taint_outweighs_everything_and_only_some_warnings_hold():
    passed = Condition(name="accuracy", result="passed", finding="Good.")
    outcomes = [
        judge(passed, [], rows, is_champion).outcome for rows in (0, 1) for is_champion in (0, 1)
    ]
    assert outcomes == ["promoted", "unchanged", "held", "held"]
    results = [
        Check("c", "", False, holds_release=holds).result(False, "") for holds in (False, True)
    ]
    assert [passed_checks([result]).result for result in results] == ["passed", "held"]
