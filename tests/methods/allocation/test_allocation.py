from collections import Counter
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_ind

from headwater.errors import InputError
from headwater.methods.allocation.choice import allocate, choose, regret_bound, samples_needed
from headwater.methods.allocation.effects import Segment, estimate, read_units
from headwater.methods.allocation.settings import AllocationSettings
from support import shared_data

EFFECTS = st.lists(st.tuples(st.floats(0, 1), st.floats(-1, 1)), min_size=2, max_size=6)


def best(values, budget):
    return max(map(sum, combinations(values, budget)))


def test_the_published_sample_sizes():
    assert (samples_needed(0.5 * 0.01**0.5, 0.05), samples_needed(0.01, 0.05)) == (738, 18_445)


@given(EFFECTS, st.floats(0, 0.3), st.data())
def test_errors_within_a_bound_lose_little_and_the_certificate_is_tight(drawn, reach, data):
    truth, errors = np.array(drawn).T
    budget, estimates = data.draw(st.integers(1, len(truth) - 1)), truth + reach * errors
    order = choose(estimates, 0)
    loss = best(truth, budget) - truth[order[:budget]].sum()
    assert loss <= 2 * reach * min(budget, len(truth) - budget) + 1e-9
    lows, highs = estimates[order] - reach, estimates[order] + reach
    worst = max(best(c, budget) - sum(c[:budget]) for c in product(*zip(lows, highs, strict=True)))
    assert loss - 1e-9 <= regret_bound(lows, highs, budget) == pytest.approx(worst, abs=1e-9)


@pytest.mark.parametrize("samples", [25, 400])
def test_on_evenly_spread_effects_the_loss_is_a_third_over_n(samples):
    draw, truth = np.random.default_rng(0), (np.arange(200) + 0.5) / 200
    values = [truth[choose(draw.binomial(samples, truth), n)[:100]].sum() for n in range(400)]
    assert samples * (1 - np.mean(values) / truth[100:].sum()) == pytest.approx(1 / 3, abs=0.03)


def test_an_estimate_approaches_welch_s():
    draw = np.random.default_rng(0)
    treated, control = draw.normal(1, 2, 900), draw.normal(0, 1, 400)
    units = [("s", True, x) for x in treated] + [("s", False, x) for x in control]
    [found], small = estimate([*units, ("tiny", True, 1.0)], paired=False, min_rows=3)
    welch = ttest_ind(treated, control, equal_var=False)
    assert (found.effect / found.error, found.freedom) == pytest.approx(
        (welch.statistic, welch.df), rel=0.01
    )
    assert small == 1


def test_the_suggested_budget_falls_in_a_gap():
    effects = [9, 8.9, 8.8, 8.7, 8.6, 1, 0.9, 0.8]
    segments = [Segment(str(n), effect, 0.3, 100, 99) for n, effect in enumerate(effects)]
    found = allocate(segments, AllocationSettings(budget=4), 0)["metrics"]
    assert (found["suggested_budget"], found["suggested_expected_regret"]) == (5, pytest.approx(0))
    lowest = allocate(segments, AllocationSettings(budget=3, choose="lowest"), 0)
    assert [own["segment"] for own in lowest["segments"] if own["chosen"]] == ["7", "6", "5"]


def test_star_gives_the_paper_s_78_schools_and_23_chosen():
    settings = AllocationSettings(
        segment_field="school",
        treated_field="class_type",
        treated="small",
        control="regular",
        outcome_field=["read", "math"],
    )
    units = read_units(shared_data("trials/star_kindergarten.csv"), settings, Counter())
    found = allocate(estimate(units, False, 3)[0], settings, 0)["metrics"]
    assert (found["segments"], found["budget"]) == (78, 23)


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
