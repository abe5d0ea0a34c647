"""The utility's posterior and its questions, against SciPy, Monte Carlo and PCA."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.stats import kendalltau, norm
from sklearn.decomposition import PCA
from sklearn.metrics import ndcg_score

from headwater.methods.elicitation.prior import Prior, ask_for_a_prior
from headwater.methods.elicitation.space import autoencoder, fit_space
from headwater.methods.elicitation.utility import Utility, imagined
from support import ROOT

RANDOM = np.random.default_rng(0)
ITEMS, TASTE = RANDOM.normal(size=(60, 3)), np.array([2, -1, 0])
RAW = fit_space(ITEMS, "raw", 6, 0)[0]


def decided(pairs):
    return np.where(((pairs[:, 0] - pairs[:, 1]) @ TASTE > 0)[:, None, None], pairs, pairs[:, ::-1])


@pytest.fixture(scope="module")
def fitted():
    return Utility(RAW, decided(ITEMS[:24].reshape(12, 2, 3)))


def test_the_mode_is_that_of_the_log_posterior_and_botorch_agrees(fitted):
    pairs, own = decided(ITEMS[:24].reshape(12, 2, 3)).reshape(24, 3), fitted.tensors
    scaled = pairs / own["lengths"]
    root = np.linalg.cholesky(
        own["variance"] * np.exp(-cdist(scaled, scaled, "sqeuclidean") / 2) + 1e-9 * np.eye(24)
    )

    def energy(white):
        values = root @ white
        return white @ white / 2 - norm.logcdf((values[::2] - values[1::2]) / np.sqrt(2)).sum()

    assert fitted.of(pairs)["utility"] == pytest.approx(
        root @ minimize(energy, np.zeros(24)).x, abs=2e-3
    )
    theirs, ours = fitted.gp.posterior(torch.tensor(ITEMS[30:])), fitted.of(ITEMS[30:])
    assert ours["utility"] == pytest.approx(theirs.mean.detach()[:, 0], abs=2e-3)
    assert ours["spread"] ** 2 == pytest.approx(theirs.variance.detach()[:, 0], abs=2e-3)


def test_a_question_s_promise_is_the_expected_maximum(fitted):
    pair = ITEMS[[40, 41]]
    draws = fitted.gp.posterior(torch.tensor(pair)).rsample(torch.Size([200_000])).detach()
    unknown, same = np.array([[99.0, 0, 0], [-99, 0, 0]]), np.stack([pair[0], pair[0] + 1e-5])
    expected = [
        draws.amax(1).mean().item(),
        np.sqrt(fitted.tensors["variance"].item() / np.pi),
        fitted.of(same)["utility"].max(),
    ]
    assert fitted.promise(np.stack([pair, unknown, same])) == pytest.approx(expected, abs=0.03)


def test_questions_never_repeat_run_out_and_teach_it_the_order():
    asked, random = np.zeros((0, 2, 3)), np.random.default_rng(0)
    while pair := Utility(RAW, asked).ask(ITEMS[:4], asked, random):
        asked = np.vstack([asked, decided(ITEMS[None, pair])])
    assert len({frozenset(map(bytes, own)) for own in asked}) == len(asked) == 6
    assert Utility(RAW, asked).of(ITEMS[:4])["utility"].argmax() == (ITEMS[:4] @ TASTE).argmax()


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
    assert least - 1e-6 <= autoencoder(items, 2, 0, linear=True)[1] < 1.02 * least


def test_the_prior_follows_what_the_description_adds_to_a_model_s_leanings():
    class Reader:
        def chances(self, conversations, options):
            def leaning(text, first):
                told = "cheap" in text and "price" in text
                return (0.9 if first == "Yes" else 0.1) if told else 0.7

            return [
                [p := leaning(c[0]["content"], o[0]), 1 - p]
                for c, o in zip(conversations, options, strict=True)
            ]

    prior = ask_for_a_prior(Reader(), "Somewhere cheap.", ["area", "price"])
    assert prior.ranks.tolist() == [2, 1]
    assert prior.upward == pytest.approx([0.5, 1 / (1 + 9 * 7 / 3)])
    pairs = imagined(Prior(np.array([1, 1e6, 1e6]), np.array([0, 0.5, 0.5])), ITEMS, 50, RANDOM)
    assert (pairs[:, 0, 0] <= pairs[:, 1, 0]).mean() > 0.9
