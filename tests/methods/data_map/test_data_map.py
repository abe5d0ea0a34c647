import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.svm import SVC

from headwater.methods.data_map.checks import check_map
from headwater.methods.data_map.projection import (
    draw_map,
    impostor_of,
    outlier_number,
    silhouette,
    squared_distances,
)

POINTS = np.random.default_rng(0).normal(size=(40, 5))


def affinities(squares, perplexity=8):
    def row(distances):
        def excess(precision):
            return entropy(softmax(-precision * distances)) - np.log(perplexity)

        return softmax(-brentq(excess, 1e-6, 1e3, xtol=1e-14) * distances)

    return np.array([row(np.delete(distances, point)) for point, distances in enumerate(squares)])


def test_the_impostor_is_real_data_with_the_same_affinities():
    squares = squared_distances(POINTS)
    impostor = impostor_of(squares, 500)
    assert impostor == pytest.approx(squared_distances(np.hstack([POINTS, 250**0.5 * np.eye(40)])))
    assert np.array_equal(impostor.argsort(1), squares.argsort(1))
    assert affinities(impostor) == pytest.approx(affinities(squares), abs=1e-12)


@pytest.mark.parametrize("constant", [0.5, 20])
def test_the_impostor_of_two_point_masses_has_the_known_silhouette(constant):
    groups = np.repeat([0, 1], 5)
    score = silhouette(impostor_of(squared_distances(groups[:, None]), constant), groups)
    assert score == pytest.approx(1 - (constant / (1 + constant)) ** 0.5)


@pytest.mark.parametrize(("position", "expected"), [(1.25, 0.25), (121, 120), (0.5, 0)])
def test_the_outlier_number_on_a_line(position, expected):
    assert outlier_number(np.array([[0], [1], [position]]), 2) == pytest.approx(expected, abs=1e-9)


def test_the_outlier_number_is_a_hard_margin_over_the_diameter():
    points = np.vstack([POINTS, np.full(5, 3)])
    machine = SVC(kernel="linear", C=1e9, tol=1e-9).fit(points, np.arange(41) == 40)
    expected = 2 / np.linalg.norm(machine.coef_) / squared_distances(POINTS).max() ** 0.5
    assert outlier_number(points, 40) == pytest.approx(expected, rel=1e-4)


def test_it_warns_of_faint_clusters_and_of_a_hidden_outlier_but_not_of_real_ones():
    def warnings(points):
        metrics = draw_map(points, None, 10, 0).metrics
        assert metrics["impostor_input.silhouette"] < 0.11 * metrics["input.silhouette"]
        assert metrics["impostor.same_as_tsne"] > 0.85
        return {result.check for result in check_map(metrics) if not result.passed}

    rng, groups = np.random.default_rng(0), np.repeat([0, 1], 30)[:, None]
    assert "clusters_as_drawn" in warnings(rng.normal(size=(60, 1000)) + 0.4 * groups)
    distinct = rng.normal(size=(60, 2)) + 50 * groups
    assert warnings(distinct) == set()
    assert "outliers_as_drawn" in warnings(np.vstack([distinct, [5000, -5000]]))
