"""The matched Gibbs posterior, against enumeration, closed forms, scikit-learn and POT."""

from collections import Counter
from itertools import permutations

import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from headwater.methods.fair_reward.frontier import Cases, choose, fit_frontier
from headwater.methods.fair_reward.matched import Problem, sample, swap
from headwater.methods.fair_reward.measures import calibration_error, parity_gap, r_hat
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.models.serving.predictions import posterior_scores

SCORES = st.lists(st.floats(0, 1), min_size=1, max_size=9).map(np.array)
FIRST, SECOND, AS_THEY_STAND = np.arange(20), np.arange(20, 40), np.arange(20)


def cases(count, seed=0):
    """The first feature gives the group away, and matters as much as the second."""
    random = np.random.default_rng(seed)
    groups = random.integers(2, size=count)
    inputs = random.normal(size=(count, 2)) + np.outer(2 * groups - 1, [1.5, 0])
    return Cases(
        inputs, 1.0 * (random.random(count) < expit(inputs @ [1, 2])), groups.astype(float)
    )


@given(SCORES, SCORES)
def test_the_gap_is_the_wasserstein_distance(first, second):
    assert parity_gap(first, second) ** 2 == pytest.approx(
        ot.wasserstein_1d(first, second, p=2), abs=1e-9
    )


def test_every_matching_bounds_the_gap_and_the_best_meets_it():
    inputs = np.random.default_rng(0).normal(size=(10, 1))
    fair, plain = (
        Problem(inputs, np.ones(10), np.arange(5), np.arange(5, 10), own) for own in (0.1, 0)
    )

    def deviation(partners):  # as lambda n is 1
        return (
            fair.energy(np.ones(1), np.array(partners))[0]
            - plain.energy(np.ones(1), np.array(partners))[0]
        )

    first, second = expit(inputs[:, 0]).reshape(2, 5)
    least = parity_gap(first, second) ** 2
    assert min(map(deviation, permutations(range(5)))) >= least - 1e-12
    assert deviation(linear_sum_assignment((first[:, None] - second) ** 2)[1]) == pytest.approx(
        least
    )


def test_swaps_visit_each_matching_as_often_as_they_should():
    random, partners, visits = np.random.default_rng(0), np.arange(4), Counter()
    ours, theirs, costs = random.random(4), random.random(4), random.random((4, 4))
    for _ in range(12_000):
        swap(partners, ours, theirs, 3.0, costs, random)
        visits[tuple(partners)] += 1
    every = list(permutations(range(4)))
    odds = np.exp(
        [-3 * ((ours - theirs[[*own]]) ** 2).sum() - costs[range(4), own].sum() for own in every]
    )
    assert [visits[own] / 12_000 for own in every] == pytest.approx(odds / odds.sum(), abs=0.015)


def test_with_a_linear_model_the_draws_are_the_gaussian_posterior_s():
    class Linear(Problem):
        def link(self, logits):
            return logits, np.ones_like(logits)

        def misfit(self, logits):
            return ((logits - self.labels) ** 2).sum() / 2

    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(40, 3)), random.normal(size=40) * 3
    apart = inputs[FIRST] - inputs[SECOND]
    covariance = np.linalg.inv(inputs.T @ inputs + np.eye(3) + 2 * 0.5 * 40 / 20 * apart.T @ apart)
    draws = sample(
        Linear(inputs, labels, FIRST, SECOND, 0.5), AS_THEY_STAND, None, 3000, random
    ).draws
    assert draws.mean(0) == pytest.approx(covariance @ inputs.T @ labels, abs=0.01)
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.15 * covariance.max())


def test_without_a_penalty_the_mode_is_logistic_regression_s():
    own = cases(40)
    expected = (
        LogisticRegression(C=1, fit_intercept=False, tol=1e-10).fit(own.inputs, own.labels).coef_[0]
    )
    assert Problem(own.inputs, own.labels, FIRST, SECOND, 0).mode(AS_THEY_STAND) == pytest.approx(
        expected, abs=1e-4
    )


def test_both_posteriors_trade_fit_for_parity_and_the_tolerance_picks_among_them():
    settings, held_out = (
        FairRewardSettings(sensitive="s", penalties=[0, 3, 30], sweeps=100),
        cases(2000, 1),
    )
    found = fit_frontier(cases(400), settings, 0)
    for own in (found[::2], found[1::2]):
        gaps = [posterior.on(held_out)["parity_gap"] for posterior in own]
        assert gaps[0] > 0.3 > 0.15 > gaps[1] > gaps[2]
        assert [choose(own, held_out, bar).penalty for bar in (0.9, 0.15, 1e-6)] == [0, 3, 30]
    near, far = posterior_scores({"draws": found[0].draws}, np.array([[0, 0], [8, -4]]))["spread"]
    assert far > 3 * near


def test_r_hat_and_calibration_by_hand():
    assert r_hat(np.array([[0, 2, 0, 2], [4, 6, 4, 6]])[..., None]) == pytest.approx(
        np.sqrt(1 / 2 + 16 / 3 / 2)
    )
    assert calibration_error(
        np.array([0.21, 0.29, 1.0, 1.0]), np.array([0, 1, 1, 1])
    ) == pytest.approx(0.125)
