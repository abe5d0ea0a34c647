import numpy as np
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from headwater.curation.features.contrasts import Contrast, Vote, contrasts_of
from headwater.curation.features.effects import effect_of, fit_random_slopes, standardized
from headwater.curation.features.naming import Describer
from headwater.curation.features.study import Features
from headwater.errors import InputError
from headwater.models.autoencoder import batch_top_k, fit_features
from headwater.settings.labels import PreferenceFeaturesSettings
from support import frame_of, row


@given(st.integers(1, 20), st.integers(1, 4), st.integers(0, 99))
def test_a_batch_keeps_exactly_its_largest_activations(rows, active, seed):
    activations = torch.randn(rows, 6, generator=torch.Generator().manual_seed(seed))
    codes = batch_top_k(activations, active)
    expected = sorted(activations.flatten().tolist(), key=abs)[-rows * active :]
    assert sorted(codes[codes != 0].tolist(), key=abs) == expected


def test_planted_directions_are_recovered_and_swapping_sides_negates_the_codes():
    draw = np.random.default_rng(0)
    atoms = np.linalg.qr(draw.normal(size=(40, 8)))[0].T
    codes = draw.normal(size=(1000, 8)) * (draw.random((1000, 8)).argsort(1) < 2)
    data = codes @ atoms + draw.normal(0, 0.01, (1000, 40))
    # With none to spare, two features sometimes settle on a blend of two directions.
    directions, threshold, explained = fit_features(
        data, PreferenceFeaturesSettings(features=16, active=2, steps=1500), 0
    )
    within = atoms @ directions.T  # the rest of a direction meets only noise
    cosines = abs(within) / np.linalg.norm(within, axis=0)
    assert cosines[linear_sum_assignment(cosines, maximize=True)].min() > 0.95
    assert explained > 0.95
    features = Features(directions, threshold, None, None, {})
    assert np.array_equal(features.codes(-data), -features.codes(data))
    assert (features.codes(data) != 0).sum(1).mean() == pytest.approx(2, abs=0.01)


def votes_on(draw, slopes, columns):
    """Draw winners, and return them with each row as the winner's values minus the loser's."""
    first_wins = draw.random(len(columns)) < expit((columns * slopes).sum(1))
    return first_wins, columns * np.where(first_wins, 1, -1)[:, None]


def test_an_effect_equals_statsmodels_and_is_not_fooled_by_length():
    draw = np.random.default_rng(0)
    length, clusters = draw.normal(size=3000), np.arange(3000) // 3
    columns = standardized(np.column_stack([length + draw.normal(size=3000), length]))
    first_wins, won = votes_on(draw, [0, 1], columns)
    effect = effect_of(won[:, 0], won[:, 1:], clusters, penalty=0)
    model = sm.Logit(first_wins * 1, columns)
    plain = model.fit(disp=0)
    robust = model.fit(
        disp=0, cov_type="cluster", cov_kwds={"groups": clusters, "use_correction": False}
    )
    assert effect.slope == pytest.approx(plain.params[0], abs=1e-8)
    assert effect.p_value == pytest.approx(max(plain.pvalues[0], robust.pvalues[0]), rel=1e-5)
    assert effect.win_rate.low < 0.5 < effect.win_rate.high
    assert (won[:, 0] > 0).mean() > 0.6  # it does win more often, by being longer


def test_a_feature_that_always_wins_has_a_finite_interval():
    effect = effect_of(np.ones(50), np.zeros((50, 1)), np.arange(50))
    assert 0.8 < effect.win_rate.low < effect.win_rate.value < 1


def test_only_the_feature_that_annotators_differ_on_is_subjective():
    draw, who = np.random.default_rng(0), np.arange(4000) % 40
    planted = draw.normal(0, 0.6, 40)
    slopes = np.column_stack([planted[who], np.full(4000, 0.5), np.zeros(4000)])
    _, won = votes_on(draw, slopes, draw.normal(size=(4000, 3)))
    fitted = fit_random_slopes(won[:, :2], won[:, 2:], [f"p{n}" for n in who])
    assert fitted.p_values[0] < 1e-6 < 0.01 < fitted.p_values[1]
    assert fitted.spread == pytest.approx([planted.std(), 0], abs=0.15)
    assert np.corrcoef([fitted.offsets[f"p{n}"][0] for n in range(40)], planted)[0, 1] > 0.85
    assert fit_random_slopes(won[:, :2], won[:, 2:], [None] * 4000) is None


def pairs_and_codes():
    """Make pairs and their codes: the first feature is an apology, and the second is noise."""
    draw, pairs, codes = np.random.default_rng(0), [], []
    for n in range(300):
        sign = draw.choice([-1, 0, 1])
        replies = [" ".join(f"w{k}" for k in draw.integers(30, size=20)) for _ in range(2)]
        if sign:
            replies[int(sign < 0)] += str(draw.choice([" I’m SORRY.", " Apologies"]))
        pairs.append(Contrast(f"q{n}", "", *replies, "train", [Vote(str(n), 1, None)]))
        codes.append([-sign * draw.uniform(1, 2), draw.normal()])
    return pairs, np.array(codes)


def test_a_name_is_tested_on_other_rows_and_matched_again():
    pairs, codes = pairs_and_codes()
    describer = Describer(pairs, None, 300)
    apology, noise = map(describer.name, codes.T)
    assert sorted(apology.text[5:].split(" or ")) == ['"apologies"', '"i\'m sorry"']
    assert (apology.sign, apology.fidelity > 0.9, noise.p_value > 0.01) == (-1, True, True)
    feature, correlation = describer.match(apology.text, codes[:, ::-1])
    assert (feature, correlation < -0.9) == (1, True)
    with pytest.raises(InputError, match="needs a language model"):
        describer.match("is contrite", codes)


class Reader:
    """A fake model that proposes one good name among poor ones, and can judge only that."""

    def generate(self, conversations, max_tokens, temperature, seed, owners):
        return ["Reply A apologizes.\nAnd so on" if seed == 3 else "is nice"]

    def choose(self, conversation, options, owners=()):
        first, rest = conversation[0]["content"].split("Reply B:")
        sorry = [any(word in text for word in ("SORRY", "Apologies")) for text in (first, rest)]
        return sorry.index(True) if "reply apologizes" in rest and any(sorry) else 0


def test_a_language_model_s_best_proposal_is_kept():
    pairs, codes = pairs_and_codes()
    describer = Describer(pairs, Reader(), 60)
    name = describer.name(codes[:, 0])
    assert (name.text, name.sign, name.pairs, name.fidelity > 0.9) == ("apologizes", -1, 60, True)
    assert describer.match("apologizes", codes)[0] == 0


def test_votes_in_either_order_make_one_contrast(tmp_path):
    lines = [row("Q", "A", "B", judge=1), row("Q", "B", "A", judge=2), row("Q", "B", "A", judge=3)]
    [contrast] = contrasts_of(frame_of(tmp_path, lines)).values()
    winners = [contrast.first if vote.label else contrast.second for vote in contrast.votes]
    assert sorted(winners) == ["A", "B", "B"]
