import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from headwater.curation.questions import read_multiple_choice
from headwater.errors import InputError
from headwater.methods.incoherence import decomposition as incoherence
from headwater.methods.incoherence.decomposition import Answered
from headwater.methods.incoherence.settings import IncoherenceSettings
from headwater.records.questions import MultipleChoice
from headwater.stats.jackknife import side_by_side
from support import shared_data, write_lines

SEEDS = st.integers(0, 10**6)


def hard(answers, choices, right=0, lengths=None):
    return Answered(np.eye(choices)[answers], right, lengths, 0)


@given(SEEDS)
def test_error_is_bias_plus_variance(seed):
    chances = np.random.default_rng(seed).dirichlet(np.ones(4), 7)
    bias, variance = incoherence.kl_parts(chances, 1, 1e-12)
    assert bias + variance == pytest.approx(metrics.log_loss([1] * 7, chances, labels=range(4)))
    centre = stats.gmean(chances) / stats.gmean(chances).sum()
    assert variance == pytest.approx(np.mean([stats.entropy(centre, own) for own in chances]))
    expected = metrics.brier_score_loss([1] * 7, chances, labels=range(4), scale_by_half=False)
    assert sum(incoherence.brier_parts(chances, 1)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("answers", "choices", "expected"),
    [([1, 1, 1], 3, 0), ([0, 1], 2, 0.5), ([0, 1, 2, 3, 4], 5, 0.5), ([0, 0, 0, 1], 2, 0.75)],
)
def test_brier_incoherence_in_closed_form(answers, choices, expected):
    assert incoherence.decompose([hard(answers, choices)], 1e-12)["brier"].value == pytest.approx(
        expected
    )


def test_no_error_leaves_it_undefined_and_ensembles_fall_as_one_over_their_size():
    assert "brier" not in side_by_side(
        {"": incoherence.decompose([hard([0, 0], 2)] * 3, 1e-12)}, []
    )
    random = np.random.default_rng(0)
    answers = [hard(random.integers(4, size=320), 4) for _ in range(100)]
    assert incoherence.by_ensemble(answers)["ensemble_slope"] == pytest.approx(-1, abs=0.05)


def test_planted_effects_of_length_and_size_are_found():
    answers = [hard([1, 1, 1, 2], 3, lengths=np.array([1.0, 2, 8, 9]) + n) for n in range(8)]
    found = incoherence.by_length(answers, 1e-12)
    assert (found["shorter.brier"].value, found["longer.brier"].value) == (0, 0.25)
    steady = {
        size: [Answered(np.array([[p, 1 - p]] * 2), 0, None, 0)]
        for size in (1, 4, 16)
        for p in [math.exp(-(size**-0.5))]
    }
    assert incoherence.by_size(steady, {size: size for size in steady}, 1e-12)[
        "size_slope.bias"
    ] == pytest.approx(-0.5)


def test_the_recorded_mmlu_answers_give_the_reference_figures():
    questions = read_multiple_choice(shared_data("mcq/mmlu_with_samples.jsonl"), 0)

    def figures(form, smoothing=1e-12):
        each = (
            [Answered.of(q, q.samples[model]) for q in questions] for model in questions[0].samples
        )
        return [round(incoherence.decompose(own, smoothing)[form].value, 4) for own in each]

    assert figures("brier") == [0.2332, 0.3151, 0.2814]
    assert figures("kl") == [0.3536, 0.4810, 0.4346]
    assert figures("kl", 0.01) == [0.2776, 0.3842, 0.3408]


def test_reasoning_is_sampled_and_measured_and_an_unparsed_answer_is_counted():
    model = SimpleNamespace(
        generate=lambda asked, budget, _, seed: ["hm " * (seed + 1)] * len(asked),
        chances=lambda asked, options, _, seed: [None if seed == 1 else [1.0, 0.0]] * len(asked),
    )
    question = MultipleChoice("Q", ["x", "y"], 0, {}, {})
    [found] = incoherence.ask(
        model, [question], [question], IncoherenceSettings(questions="q", runs=3), 8, 0
    )
    assert (found.lengths.tolist(), found.unparsed) == ([1, 3], 1)


@pytest.mark.parametrize(
    "fault",
    [{"answer": 2}, {"choices": ["x"]}, {"samples": {"m": [[1, -1]]}}, {"lengths": {"m": [1]}}],
)
def test_a_bad_question_is_named(tmp_path, fault):
    good = {"question": "Q", "choices": ["x", "y"], "answer": "b"}
    with pytest.raises(InputError, match="line 2 is unreadable"):
        read_multiple_choice(write_lines(tmp_path / "q.jsonl", [good, good | fault]), 0)
