"""The utility's posterior and its questions, against SciPy, Monte Carlo and PCA."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.stats import kendalltau, norm
from sklearn.decomposition import PCA
from sklearn.metrics import ndcg_score

from headwater.methods.elicitation.latent_space import fit_autoencoder, fit_space
from headwater.methods.elicitation.prior import Prior, prior_from_model
from headwater.methods.elicitation.utility import Utility
from support import ROOT

RANDOM = np.random.default_rng(0)
ITEMS, WEIGHTS = RANDOM.normal(size=(60, 3)), np.array([2, -1, 0])
RAW = fit_space(ITEMS, "raw", 6, 0)[0]


def decided(pairs):
    return np.where(
        ((pairs[:, 0] - pairs[:, 1]) @ WEIGHTS > 0)[:, None, None], pairs, pairs[:, ::-1]
    )


@pytest.fixture(scope="module")
def fitted():
    return Utility(RAW, decided(ITEMS[:24].reshape(12, 2, 3)))


def test_the_mode_is_that_of_the_log_posterior_and_botorch_agrees(fitted):
    pairs, tensors = decided(ITEMS[:24].reshape(12, 2, 3)).reshape(24, 3), fitted.tensors
    scaled = pairs / tensors["lengths"]
    root = np.linalg.cholesky(
        tensors["variance"] * np.exp(-cdist(scaled, scaled, "sqeuclidean") / 2) + 1e-9 * np.eye(24)
    )

    def energy(white):
        values = root @ white
        return white @ white / 2 - norm.logcdf((values[::2] - values[1::2]) / np.sqrt(2)).sum()

    assert fitted.predict(pairs)["utility"] == pytest.approx(
        root @ minimize(energy, np.zeros(24)).x, abs=2e-3
    )
    expected, actual = fitted.gp.posterior(torch.tensor(ITEMS[30:])), fitted.predict(ITEMS[30:])
    assert actual["utility"] == pytest.approx(expected.mean.detach()[:, 0], abs=2e-3)
    assert actual["spread"] ** 2 == pytest.approx(expected.variance.detach()[:, 0], abs=2e-3)


def test_a_question_s_value_is_the_expected_maximum(fitted):
    pair = ITEMS[[40, 41]]
    draws = fitted.gp.posterior(torch.tensor(pair)).rsample(torch.Size([200_000])).detach()
    unknown, same = np.array([[99.0, 0, 0], [-99, 0, 0]]), np.stack([pair[0], pair[0] + 1e-5])
    expected = [
        draws.amax(1).mean().item(),
        np.sqrt(fitted.tensors["variance"].item() / np.pi),
        fitted.predict(same)["utility"].max(),
    ]
    assert fitted.expected_best(np.stack([pair, unknown, same])) == pytest.approx(
        expected, abs=0.03
    )


def test_questions_never_repeat_run_out_and_teach_it_the_order():
    comparisons, random = np.zeros((0, 2, 3)), np.random.default_rng(0)
    while pair := Utility(RAW, comparisons).next_pair(ITEMS[:4], comparisons, random):
        comparisons = np.vstack([comparisons, decided(ITEMS[None, pair])])
    assert len({frozenset(map(bytes, pair)) for pair in comparisons}) == len(comparisons) == 6
    assert (
        Utility(RAW, comparisons).predict(ITEMS[:4])["utility"].argmax()
        == (ITEMS[:4] @ WEIGHTS).argmax()
    )


def test_the_benchmark_s_measures_are_kendall_s_and_scikit_learn_s(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from elicitation import ndcg, pairwise_accuracy

    truth, guess = np.arange(50.0), np.arange(50) + 20 * RANDOM.normal(size=50)
    assert pairwise_accuracy(truth, guess) == pytest.approx((1 + kendalltau(truth, guess)[0]) / 2)
    assert ndcg(truth, guess) == pytest.approx(ndcg_score([truth // 10], [guess], k=10))


def test_a_linear_autoencoder_nears_pca_and_never_beats_it():
    items = RANDOM.normal(size=(200, 5)) * [3, 2, 1, 0.5, 0.2]
    pca = PCA(2).fit(items)
    least = ((pca.inverse_transform(pca.transform(items)) - items) ** 2).mean()
    assert least - 1e-6 <= fit_autoencoder(items, 2, 0, linear=True)[1] < 1.02 * least


def test_the_prior_follows_what_the_description_adds_to_a_model_s_leanings():
    class Reader:
        def option_probabilities(self, conversations, options):
            def probability(text, first):
                is_relevant = "cheap" in text and "price" in text
                return (0.9 if first == "Yes" else 0.1) if is_relevant else 0.7

            return [
                [p := probability(c[0]["content"], o[0]), 1 - p]
                for c, o in zip(conversations, options, strict=True)
            ]

    prior = prior_from_model(Reader(), "Somewhere cheap.", ["area", "price"])
    assert prior.ranks.tolist() == [2, 1]
    assert prior.upward == pytest.approx([0.5, 1 / (1 + 9 * 7 / 3)])
    pairs = Prior(np.array([1, 1e6, 1e6]), np.array([0, 0.5, 0.5])).comparisons(ITEMS, 50, RANDOM)
    assert (pairs[:, 0, 0] <= pairs[:, 1, 0]).mean() > 0.9
