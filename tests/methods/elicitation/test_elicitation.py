"""The utility's posterior and its questions, against SciPy, Monte Carlo and PCA."""

import re

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.spatial.distance import cdist
from scipy.stats import bernoulli, kendalltau, norm
from sklearn.decomposition import PCA

from headwater.methods.elicitation.latent_space import fit_autoencoder, fit_space
from headwater.methods.elicitation.prior import prior_from_model, reading_score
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
    return Utility(RAW, decided(ITEMS[:24].reshape(12, 2, 3)), np.array([0.5, -0.5, 0.5]))


def test_the_posterior_is_the_gaussian_at_the_mode_that_scipy_finds(fitted):
    items = np.vstack([decided(ITEMS[:24].reshape(12, 2, 3)).reshape(24, 3), ITEMS[24:30]])
    scaled, mean = items / fitted.tensors["lengths"], items @ fitted.tensors["slopes"]
    smooth = 16 * np.exp(-cdist(scaled, scaled, "sqeuclidean") / 2) + 1e-9 * np.eye(30)
    root = np.column_stack([np.linalg.cholesky(smooth), mean])  # the last draws the prior's scale

    def energy(white):
        values = (mean + root @ white)[:24]
        return white @ white / 2 - norm.logcdf((values[::2] - values[1::2]) / np.sqrt(2)).sum()

    mode = minimize(energy, np.zeros(31)).x
    hessian = approx_fprime(mode, lambda white: approx_fprime(white, energy, 1e-4), 1e-4)
    covariance, predicted = root @ np.linalg.inv(hessian) @ root.T, fitted.predict(items)
    assert mean.any()
    assert fitted.prior_scale == pytest.approx(1 + mode[-1], abs=2e-3)
    assert predicted["utility"] == pytest.approx(mean + root @ mode, abs=2e-3)
    assert predicted["spread"] ** 2 == pytest.approx(covariance.diagonal(), rel=0.01)
    variance = [1, -1] @ covariance[-2:, -2:] @ [1, -1]
    assert fitted.differences(items[None, -2:])[1] == pytest.approx(variance, rel=0.01)


def test_a_question_s_value_is_the_information_in_its_answer(fitted):
    pairs = ITEMS[30:].reshape(15, 2, 3)
    lead, variance = fitted.differences(pairs)
    chances = norm.cdf(RANDOM.normal(lead, np.sqrt(variance), (20_000, 15)) / np.sqrt(2))
    nats = bernoulli.entropy(chances.mean(0)) - bernoulli.entropy(chances).mean(0)
    assert fitted.value_of_asking(pairs) == pytest.approx(nats / np.log(2), abs=0.01)


def test_a_prior_ranks_before_any_answer_and_is_outweighed_if_it_is_wrong():
    slopes, answers = WEIGHTS / (ITEMS @ WEIGHTS).std(), decided(ITEMS[:20].reshape(10, 2, 3))
    unasked = Utility(RAW, answers[:0], slopes).predict(ITEMS)["utility"]
    assert unasked.argmax() == (ITEMS @ WEIGHTS).argmax()
    assert Utility(RAW, answers, slopes).prior_scale > 1
    misled = Utility(RAW, answers, -slopes)
    assert misled.prior_scale < 0.5
    assert kendalltau(misled.predict(ITEMS)["utility"], ITEMS @ WEIGHTS)[0] > 0.5


def test_questions_never_repeat_run_out_and_teach_it_the_order():
    comparisons, random = np.zeros((0, 2, 3)), np.random.default_rng(0)
    while pair := Utility(RAW, comparisons).next_pair(ITEMS[:4], comparisons, random):
        comparisons = np.vstack([comparisons, decided(ITEMS[None, pair])])
    assert len({frozenset(map(bytes, pair)) for pair in comparisons}) == len(comparisons) == 6
    assert (
        Utility(RAW, comparisons).predict(ITEMS[:4])["utility"].argmax()
        == (ITEMS[:4] @ WEIGHTS).argmax()
    )


def test_the_benchmark_s_accuracy_is_kendall_s(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from experiments.elicitation import pairwise_accuracy

    truth, guess = np.arange(50.0), np.arange(50) + 20 * RANDOM.normal(size=50)
    assert pairwise_accuracy(truth, guess) == pytest.approx((1 + kendalltau(truth, guess)[0]) / 2)


def test_a_linear_autoencoder_nears_pca_and_never_beats_it():
    items = RANDOM.normal(size=(200, 5)) * [3, 2, 1, 0.5, 0.2]
    pca = PCA(2).fit(items)
    least = ((pca.inverse_transform(pca.transform(items)) - items) ** 2).mean()
    assert least - 1e-6 <= fit_autoencoder(items, 2, 0, linear=True)[1] < 1.02 * least


def test_the_prior_follows_what_the_description_adds_to_a_model_s_leanings():
    class Reader:
        def option_probabilities(self, conversations, options):
            texts = (conversation[0]["content"] for conversation in conversations)
            chances = (0.1 if "cheap" in text and "price" in text else 0.7 for text in texts)
            return [[high / 2, (1 - high) / 2, 0.5] for high in chances]

    prior = prior_from_model(Reader(), "Somewhere cheap.", ["area", "price"])
    assert prior.ranks.tolist() == [2, 1]
    assert prior.upward == pytest.approx([0.5, 1 / (1 + 9 * 7 / 3)])
    assert prior.slopes(ITEMS[:, :2]) == pytest.approx([0, -1 / ITEMS[:, 1].std()])


@pytest.mark.parametrize("answer", [[0.6, 0.3, 0.1], [1, 0, 0], None])
def test_a_model_that_ignores_the_wishes_scores_nothing_at_reading_them(answer):
    class Heedless:
        def option_probabilities(self, conversations, options):
            return [answer] * len(conversations)

    assert reading_score(Heedless()) == 0


def test_a_model_that_reads_every_wish_scores_one():
    more = "fast loud far heavy big warm wet crowded sweet antique thick luxury".split()  # noqa: SIM905

    class Reader:
        def option_probabilities(self, conversations, options):
            words = (set(re.findall(r"\w+", chat[0]["content"])) for chat in conversations)
            return [[1, 0, 0] if seen & set(more) else [0, 1, 0] for seen in words]

    assert reading_score(Reader()) == pytest.approx(1, abs=0.01)
