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
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression

from headwater.methods.fair_reward.frontier import Dataset, choose, fit_frontier
from headwater.methods.fair_reward.matched_gibbs import Problem, sample_chain, swap_partners
from headwater.methods.fair_reward.metrics import calibration_error, parity_gap, r_hat
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.models.serving.predictions import posterior_scores

SCORES = st.lists(st.floats(0, 1), min_size=1, max_size=9).map(np.array)
FIRST, SECOND, IDENTITY = np.arange(20), np.arange(20, 40), np.arange(20)


def make_dataset(count, seed=0):
    """The first feature gives the group away, and matters as much as the second."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(2, size=count)
    inputs = rng.normal(size=(count, 2)) + np.outer(2 * groups - 1, [1.5, 0])
    return Dataset(inputs, 1.0 * (rng.random(count) < expit(inputs @ [1, 2])), groups.astype(float))


@given(SCORES, SCORES)
def test_the_gap_is_the_wasserstein_distance(first, second):
    assert parity_gap(first, second) ** 2 == pytest.approx(
        ot.wasserstein_1d(first, second, p=2), abs=1e-9
    )


def test_every_matching_bounds_the_gap_and_the_best_meets_it():
    inputs = np.random.default_rng(0).normal(size=(10, 1))
    fair, plain = (
        Problem(inputs, np.ones(10), np.arange(5), np.arange(5, 10), penalty)
        for penalty in (0.1, 0)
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
    sorted_energy = fair.energy(np.ones(1), None)[0] - plain.energy(np.ones(1), None)[0]
    assert sorted_energy == pytest.approx(least)


def test_swaps_visit_each_matching_as_often_as_they_should():
    rng, partners, visits = np.random.default_rng(0), np.arange(4), Counter()
    first, second, costs = rng.random(4), rng.random(4), rng.random((4, 4))
    for _ in range(12_000):
        swap_partners(partners, first, second, 3.0, costs, rng)
        visits[tuple(partners)] += 1
    matchings = list(permutations(range(4)))
    odds = np.exp(
        [
            -3 * ((first - second[[*matching]]) ** 2).sum() - costs[range(4), matching].sum()
            for matching in matchings
        ]
    )
    assert [visits[matching] / 12_000 for matching in matchings] == pytest.approx(
        odds / odds.sum(), abs=0.015
    )


def test_with_a_linear_model_the_draws_are_the_gaussian_posterior_s():
    class Linear(Problem):
        def link(self, logits):
            return logits, np.ones_like(logits)

        def log_loss(self, logits):
            return ((logits - self.labels) ** 2).sum() / 2

    rng = np.random.default_rng(0)
    inputs, labels = rng.normal(size=(40, 3)), rng.normal(size=40) * 3
    gaps = inputs[FIRST] - inputs[SECOND]
    covariance = np.linalg.inv(inputs.T @ inputs + np.eye(3) + 2 * 0.5 * 40 / 20 * gaps.T @ gaps)
    draws = sample_chain(
        Linear(inputs, labels, FIRST, SECOND, 0.5), IDENTITY, None, 3000, rng
    ).draws
    # With no penalty the posterior is exact, so its bound is the evidence itself.
    chain = sample_chain(plain := Linear(inputs, labels, FIRST, SECOND, 0), None, None, 2000, rng)
    evidence = multivariate_normal.logpdf(labels, cov=np.eye(40) + inputs @ inputs.T)
    assert plain.evidence_bound(chain.draws, chain.entropy) == pytest.approx(
        evidence + 20 * np.log(2 * np.pi), abs=0.2
    )
    assert draws.mean(0) == pytest.approx(covariance @ inputs.T @ labels, abs=0.01)
    assert np.cov(draws.T) == pytest.approx(covariance, abs=0.15 * covariance.max())


def test_without_a_penalty_the_mode_is_logistic_regression_s():
    data = make_dataset(40)
    expected = (
        LogisticRegression(C=1, fit_intercept=False, tol=1e-10)
        .fit(data.inputs, data.labels)
        .coef_[0]
    )
    assert Problem(data.inputs, data.labels, FIRST, SECOND, 0).mode(IDENTITY) == pytest.approx(
        expected, abs=1e-4
    )


def test_both_posteriors_trade_fit_for_parity_and_the_tolerance_picks_among_them():
    settings = FairRewardSettings(sensitive="s", penalties=[0, 3, 30], sweeps=100)
    held_out = make_dataset(2000, 1)
    frontier = fit_frontier(make_dataset(400), settings, 0)
    for posteriors in (frontier[::2], frontier[1::2]):
        gaps = [posterior.evaluate(held_out)["parity_gap"] for posterior in posteriors]
        assert gaps[0] > 0.3 > 0.15 > gaps[1] > gaps[2]
        assert [
            choose(posteriors, held_out, tolerance).penalty for tolerance in (0.9, 0.15, 1e-6)
        ] == [0, 3, 30]
    matched, variational = (posterior.evaluate(held_out)["log_loss"] for posterior in frontier[-2:])
    assert matched == pytest.approx(variational, abs=0.02)
    near, far = posterior_scores({"draws": frontier[0].draws}, np.array([[0, 0], [8, -4]]))[
        "spread"
    ]
    assert far > 3 * near


def test_r_hat_and_calibration_match_worked_examples():
    assert r_hat(np.array([[0, 2, 0, 2], [4, 6, 4, 6]])[..., None]) == pytest.approx(
        np.sqrt(1 / 2 + 16 / 3 / 2)
    )
    assert calibration_error(
        np.array([0.21, 0.29, 1.0, 1.0]), np.array([0, 1, 1, 1])
    ) == pytest.approx(0.125)
