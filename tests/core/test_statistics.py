import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from headwater.stats.intervals import accuracy, accuracy_gain, auc


@given(st.integers(0, 40), st.integers(1, 40))
def test_independent_pairs_get_wilson_s_interval(right, wrong):
    estimate = accuracy(np.array([1.0] * right + [-1.0] * wrong), np.arange(right + wrong))
    expected = binomtest(right, right + wrong).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected), abs=1e-9)


def test_repeating_each_pair_within_its_cluster_adds_no_certainty():
    margins, clusters = np.array([1.0] * 14 + [-1.0] * 6), np.arange(20)
    once, often = accuracy(margins, clusters), accuracy(margins.repeat(5), clusters.repeat(5))
    assert (often.low, often.high) == pytest.approx((once.low, once.high))


@given(st.lists(st.integers(-4, 4), min_size=1, max_size=20))
def test_auc_equals_scikit_learn_s_on_both_orders(values):
    margins = np.array(values, float)
    expected = roc_auc_score(np.repeat([1, 0], len(values)), np.r_[margins, -margins])
    assert auc(margins, np.arange(len(values))).value == pytest.approx(expected)


def test_intervals_cover_the_truth_about_95_times_in_100():
    from scipy.stats import norm

    random, clusters = np.random.default_rng(1), np.arange(150)
    gains = aucs = 0
    for _ in range(200):
        margins = random.normal(0.5, 1, 150)
        gain, area = accuracy_gain(margins, margins - 0.4, clusters), auc(margins, clusters)
        gains += gain.low <= norm.cdf(0.5) - norm.cdf(0.1) <= gain.high
        aucs += area.low <= norm.cdf(0.5 * np.sqrt(2)) <= area.high
    assert 180 <= gains <= 198
    assert 180 <= aucs <= 198


def test_agreeing_on_a_few_pairs_does_not_prove_equality():
    gain = accuracy_gain(np.ones(10), np.ones(10), np.arange(10))
    assert gain.low < -0.1 < 0.1 < gain.high
