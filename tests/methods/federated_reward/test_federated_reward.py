"""Manifold calibration against scikit-learn and closed forms, and what sites send."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA, KernelPCA

from headwater.errors import InputError
from headwater.methods.federated_reward.calibration import (
    Patches,
    RbfKernel,
    calibrate,
    fuse,
    kernel_pca,
)
from headwater.methods.federated_reward.server import Server, in_process
from headwater.methods.federated_reward.settings import FederatedRewardSettings
from headwater.methods.federated_reward.site import Site
from support import ROOT

RANDOM = np.random.default_rng(0)
POINTS, BASIS = RANDOM.normal(size=(40, 3)) * [3, 2, 1], RANDOM.normal(size=(6, 3))
SCHEMA = {"classes": ["bad", "good"], "width": 3}


def dictionary_of(points, basis, kernel, count):
    geometry = kernel_pca(points, basis, kernel, count)
    return Patches(
        points.mean(0)[None], np.array([len(points)]), *(array[None] for array in geometry)
    )


def test_components_are_scikit_learn_s():
    oracle = KernelPCA(3, kernel="rbf", gamma=0.1).fit(POINTS)
    variances, directions = kernel_pca(POINTS, BASIS, RbfKernel(0.1), 3)
    assert variances == pytest.approx(oracle.eigenvalues_ / 40)
    # Its projections are centred, which shifts them all alike.
    actual = directions.T - directions.T[0]
    expected = oracle.transform(BASIS) - oracle.transform(BASIS)[0]
    assert actual * np.sign((actual * expected).sum(0)) == pytest.approx(expected, abs=1e-8)


def test_the_dictionary_is_a_weighted_least_squares_fit_whatever_the_signs():
    sizes, variances = np.array([10.0, 30, 20]), np.array([[1.0], [2], [4]])
    directions = 1 + 0.3 * RANDOM.normal(size=(3, 1, 5))
    weights = np.sqrt(sizes[:, None] * variances)
    expected = np.linalg.lstsq(weights, weights * directions[:, 0])[0]
    for signs in ([1, 1, 1], [-1, 1, 1], [1, -1, 1]):
        dictionary = fuse(
            Patches(np.zeros((3, 2)), sizes, variances, directions * np.c_[signs][..., None]), 1
        )
        assert dictionary.directions[0] == pytest.approx(expected)
    assert dictionary.variances.item() == pytest.approx((10 + 60 + 80) / 60)


def test_no_noise_is_no_move_and_a_linear_kernel_gives_pca_s_noise():
    class Linear(RbfKernel):
        def __call__(self, points, others):
            return points @ others.T

        def jacobian(self, points, basis):
            return np.broadcast_to(basis, (len(points), *basis.shape))

    dictionary = dictionary_of(POINTS, BASIS, RbfKernel(0.1), 2)
    assert (calibrate(POINTS, np.zeros((40, 2)), dictionary, BASIS, RbfKernel(0.1)) == POINTS).all()
    noise, pca = RANDOM.normal(size=(40, 2)), PCA(2).fit(POINTS)
    moves = (
        calibrate(POINTS, noise, dictionary_of(POINTS, BASIS, Linear(0), 2), BASIS, Linear(0))
        - POINTS
    )
    expected = noise * np.sqrt(pca.explained_variance_ * 39 / 40)
    assert np.abs(moves @ pca.components_.T) == pytest.approx(np.abs(expected), abs=1e-6)
    assert np.linalg.norm(moves, axis=1) == pytest.approx(
        np.linalg.norm(expected, axis=1), abs=1e-6
    )


def test_the_global_baseline_s_covariance_is_that_of_the_pooled_points(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from experiments.federated_reward import pooled_covariance

    assert pooled_covariance(np.split(POINTS, [5, 22])) == pytest.approx(
        np.cov(POINTS.T, bias=True)
    )


def sites(sizes=(60, 80, 100), **overrides):
    settings = FederatedRewardSettings(sites={"a": {"source": "s"}}, **{"rounds": 6} | overrides)
    members = {}
    for name, size in zip("abc", sizes, strict=True):
        points = np.random.default_rng(size).normal(size=(size, 3)) + 50
        labelled = points, (points[:, 0] > points[:, 1]).astype(int)
        members[name] = Site(labelled, labelled, SCHEMA, settings)
    return members, settings


def run(members, settings, ask=None):
    server = Server(ask or in_process(members), settings, list(members))
    return server, *server.run()


def test_a_round_is_the_sites_mean_by_rows_and_the_proximal_term_holds_them_back():
    def one_round(**overrides):
        members, settings = sites(rounds=1, calibration="none", **overrides)
        answers, updates = {}, []

        def ask(question, message, names):
            return answers.setdefault(question, in_process(members)(question, message, names))

        Server(
            ask, settings, list(members), lambda metrics, _: updates.append(metrics["update"])
        ).run()
        assert "geometry" not in answers
        return updates[0], [answer["weights"] for answer in answers["train"].values()]

    update, (a, b, c) = one_round()
    assert update == pytest.approx(np.linalg.norm((60 * a + 80 * b + 100 * c) / 240))
    assert one_round(proximal=100)[0] < update / 20


def test_sites_learn_the_boundary_and_the_run_repeats_itself():
    _, weights, (cases, right) = run(*sites())
    assert (cases.sum(), right.sum() > 0.93 * 240) == (240, True)
    assert (run(*sites())[1] == weights).all()


def test_no_centre_is_near_a_row_even_an_outlier_or_one_that_is_repeated():
    settings = sites()[1]
    points = np.vstack([RANDOM.normal(size=(60, 30)), np.full((1, 30), 9), np.full((25, 30), -9)])
    site = Site(*[(points, np.zeros(86, int))] * 2, SCHEMA, settings)
    sent = [
        site.answer("anchors", {}),
        site.answer("geometry", {"basis": points[:4], "gamma": np.ones(1)}),
    ]
    assert min(cdist(answer["centres"], points).min() for answer in sent) > 2
    assert sent[1]["sizes"].min() >= settings.min_cluster


@pytest.mark.parametrize(
    ("fault", "note"),
    [
        (None, "dropped out at `train`"),
        ({"weights": np.full((4, 2), np.nan)}, "gave an unusable answer"),
    ],
)
def test_the_others_go_on_when_a_site_fails_mid_round(fault, note):
    members, settings = sites()
    rounds = iter(range(99))

    def ask(question, message, names):
        answers = in_process(members)(question, message, names)
        if question == "train" and next(rounds) == 2:
            answers["b"] = fault
        return {name: answer for name, answer in answers.items() if answer is not None}

    server, weights, _ = run(members, settings, ask)
    assert [member["rounds"] for member in server.members.values()] == [6, 2, 6]
    assert np.isfinite(weights).all()
    assert f"The site b {note}" in server.notes[0]


def test_an_empty_site_sits_out_and_too_few_stop_the_run():
    server = run(*sites((0, 80, 100)))[0]
    assert list(server.members) == ["b", "c"]
    assert "has under 10 distinct rows" in server.notes[0]
    with pytest.raises(InputError, match=r"min_sites is 2, and 1 can take part. The site a"):
        run(*sites((0, 9, 100)))
