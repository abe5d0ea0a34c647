import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from headwater.methods.color_naming import color_words
from headwater.methods.color_naming.bottleneck import ColorSpace
from headwater.methods.color_naming.survey import read_chips, read_namings
from headwater.orchestration import InputError, Project
from support import ROOT, configure, shared_data

SEEDS = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def survey():
    chips = read_chips(shared_data("color"))
    return chips, ColorSpace(chips.lab, chips.prior)


@pytest.mark.slow
def test_the_information_plane_has_its_published_corners(survey):
    _, space = survey
    assert space.point(np.eye(330)) == pytest.approx((7.41237, 4.3712001328), abs=1e-5)
    assert space.point(np.ones((330, 1))) == pytest.approx((0, 0), abs=1e-9)
    assert (space.bound[:, 1] <= space.bound[:, 0] + 1e-9).all()


@pytest.mark.slow
def test_the_world_s_languages_lie_near_the_bound(survey):
    chips, space = survey
    languages = read_namings(shared_data("color/naming_counts.csv"), chips)
    losses = [space.efficiency_loss(naming) for naming in languages.values()]
    assert (len(losses), np.mean(losses)) == (110, pytest.approx(0.19, abs=0.015))
    assert space.point(languages["1"]) == pytest.approx((1.5301, 1.3525), abs=1e-4)


def test_chains_of_nearest_neighbours_approach_the_bound(survey):
    chips, space = survey
    learner = color_words.nearest_neighbour(chips.lab)
    chains = [color_words.run_chain(learner, 330, 4, 12, [seed]) for seed in range(10)]

    def mean_loss(generation):
        namings = [color_words.as_naming(chain[generation]) for chain in chains]
        return np.mean([space.efficiency_loss(naming) for naming in namings])

    assert mean_loss(0) > 1
    assert mean_loss(12) < 0.4


def test_the_control_tells_a_learner_from_a_model_with_one_word(survey):
    lab = survey[0].lab
    learners = [color_words.nearest_neighbour(lab), lambda shown, words: np.zeros(330, int)]
    able, unable = (color_words.learnability(lambda _, f=f: f, lab, 0).mean() for f in learners)
    assert able > 0.6 > 0.4 > unable


@given(SEEDS)
def test_gnid_is_one_less_the_normalized_information(seed):
    rng = np.random.default_rng(seed)
    space = ColorSpace(rng.normal(0, 20, (24, 3)), np.full(24, 1 / 24))
    words = rng.integers(4, size=(2, 24))
    one, other = map(color_words.as_naming, words)
    expected = 1 - metrics.normalized_mutual_info_score(*words, average_method="max")
    assert space.distance(one, other) == pytest.approx(expected, abs=1e-9)
    assert space.distance(one, one) == pytest.approx(0, abs=1e-9)
    assert space.point(one)[1] <= space.point(one)[0] + 1e-9


def test_missing_reference_data_says_where_to_get_it(tmp_path):
    settings = {"color_naming.data": "absent", "color_naming.models": "m"}
    with pytest.raises(InputError, match=r"\.md says where"):
        configure(Project.init(tmp_path, name="x"), settings).run()
    assert "World Color Survey" in (ROOT / "methods/color_naming/README.md").read_text()
