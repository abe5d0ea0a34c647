from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_ind

from headwater.errors import InputError
from headwater.methods.allocation.effects import Segment, estimate, read_units
from headwater.methods.allocation.selection import allocate, rank, regret_bound, samples_needed
from headwater.methods.allocation.settings import AllocationSettings
from support import shared_data

EFFECTS = st.lists(st.tuples(st.floats(0, 1), st.floats(-1, 1)), min_size=2, max_size=6)


def best_value(values, budget):
    return max(map(sum, combinations(values, budget)))


def test_the_published_sample_sizes():
    assert (samples_needed(0.5 * 0.01**0.5, 0.05), samples_needed(0.01, 0.05)) == (738, 18_445)


@given(EFFECTS, st.floats(0, 0.3), st.data())
def test_errors_within_a_bound_lose_little_and_the_regret_bound_is_tight(drawn, margin, data):
    truth, errors = np.array(drawn).T
    budget, estimates = data.draw(st.integers(1, len(truth) - 1)), truth + margin * errors
    order = rank(estimates, 0)
    loss = best_value(truth, budget) - truth[order[:budget]].sum()
    assert loss <= 2 * margin * min(budget, len(truth) - budget) + 1e-9
    lows, highs = estimates[order] - margin, estimates[order] + margin
    corners = product(*zip(lows, highs, strict=True))
    worst = max(best_value(corner, budget) - sum(corner[:budget]) for corner in corners)
    assert loss - 1e-9 <= regret_bound(lows, highs, budget) == pytest.approx(worst, abs=1e-9)


@pytest.mark.parametrize("samples", [25, 400])
def test_on_evenly_spread_effects_the_loss_is_a_third_over_n(samples):
    rng, truth = np.random.default_rng(0), (np.arange(200) + 0.5) / 200
    values = [truth[rank(rng.binomial(samples, truth), n)[:100]].sum() for n in range(400)]
    assert samples * (1 - np.mean(values) / truth[100:].sum()) == pytest.approx(1 / 3, abs=0.03)


def test_an_estimate_approaches_welch_s():
    rng = np.random.default_rng(0)
    treated, control = rng.normal(1, 2, 900), rng.normal(0, 1, 400)
    units = [("s", True, x) for x in treated] + [("s", False, x) for x in control]
    [segment], small = estimate([*units, ("tiny", True, 1.0)], paired=False, min_rows=3)
    welch = ttest_ind(treated, control, equal_var=False)
    assert segment.effect / segment.standard_error == pytest.approx(welch.statistic, rel=0.01)
    assert segment.dof == pytest.approx(welch.df, rel=0.01)
    assert small == 1


def test_the_suggested_budget_falls_in_a_gap():
    effects = [9, 8.9, 8.8, 8.7, 8.6, 1, 0.9, 0.8]
    segments = [Segment(str(n), effect, 0.3, 100, 99) for n, effect in enumerate(effects)]
    metrics, _ = allocate(segments, AllocationSettings(budget=4), 0)
    assert metrics["suggested_budget"] == 5
    assert metrics["suggested_expected_regret"] == pytest.approx(0)
    _, ranked = allocate(segments, AllocationSettings(budget=3, choose="lowest"), 0)
    assert [segment["segment"] for segment in ranked if segment["chosen"]] == ["7", "6", "5"]


def test_star_gives_the_paper_s_78_schools_and_23_chosen():
    settings = AllocationSettings(
        segment_field="school",
        treated_field="class_type",
        treated="small",
        control="regular",
        outcome_field=["read", "math"],
    )
    units = read_units(shared_data("trials/star_kindergarten.csv"), settings, Counter())
    metrics, _ = allocate(estimate(units, False, 3)[0], settings, 0)
    assert (metrics["segments"], metrics["budget"]) == (78, 23)


def test_a_table_is_read_as_people_save_it(tmp_path):
    path, left_out = tmp_path / "pilot.csv", Counter()
    path.write_text(
        "Segment; Treated ;Outcome\r\n007;YES;1,5\r\n7;0;true\r\n7;1;\r\n7;?;1\r\n", "utf-16"
    )
    assert list(read_units(path, AllocationSettings(), left_out)) == [
        ("007", True, 1.5),
        ("7", False, 1.0),
    ]
    assert left_out == {"no_outcome": 1, "in_neither_arm": 1}
    for text, message in {
        "segment,treated,outcome\na,1,secret": "line 2",
        "segment,x\na,1": "outcome",
    }.items():
        path.write_text(text)
        with pytest.raises(InputError, match=message) as refusal:
            list(read_units(path, AllocationSettings(), left_out))
        assert "secret" not in str(refusal.value)
