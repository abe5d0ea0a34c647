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
from headwater.methods.incoherence import decomposition
from headwater.methods.incoherence.decomposition import (
    Samples,
    by_ensemble,
    by_length,
    by_size,
    decompose,
)
from headwater.methods.incoherence.sampling import sample_answers
from headwater.methods.incoherence.settings import IncoherenceSettings
from headwater.records.questions import MultipleChoice
from headwater.stats.jackknife import comparison_metrics
from support import EVALUATIONS, aliases, configure, shared_data, write_lines

SEEDS = st.integers(0, 10**6)


def one_hot(answers, choices, lengths=()):
    """Return samples of a question whose first choice is the right one."""
    return Samples(np.eye(choices)[answers], 0, np.array(lengths))


@given(SEEDS)
def test_error_is_bias_plus_variance(seed):
    answers = np.random.default_rng(seed).dirichlet(np.ones(4), 7)
    samples = Samples(answers, 1, np.array([]))
    bias, variance = samples.kl_terms()
    assert bias + variance == pytest.approx(metrics.log_loss([1] * 7, answers, labels=range(4)))
    centre = stats.gmean(answers) / stats.gmean(answers).sum()
    assert variance == pytest.approx(np.mean([stats.entropy(centre, answer) for answer in answers]))
    expected = metrics.brier_score_loss([1] * 7, answers, labels=range(4), scale_by_half=False)
    assert sum(samples.brier_terms()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("answers", "choices", "expected"),
    [([1, 1, 1], 3, 0), ([0, 1], 2, 0.5), ([0, 1, 2, 3, 4], 5, 0.5), ([0, 0, 0, 1], 2, 0.75)],
)
def test_brier_incoherence_in_closed_form(answers, choices, expected):
    assert decompose([one_hot(answers, choices)])["brier"].value == pytest.approx(expected)


def test_no_error_leaves_it_undefined_and_ensembles_fall_as_one_over_their_size():
    assert "brier" not in comparison_metrics({"": decompose([one_hot([0, 0], 2)] * 3)}, [])
    rng = np.random.default_rng(0)
    questions = [one_hot(rng.integers(4, size=320), 4) for _ in range(100)]
    assert by_ensemble(questions)["ensemble_slope"] == pytest.approx(-1, abs=0.05)


def test_planted_effects_of_length_and_size_are_found():
    results = by_length([one_hot([1, 1, 1, 2], 3, np.array([1.0, 2, 8, 9]) + n) for n in range(8)])
    assert (results["shorter.brier"].value, results["longer.brier"].value) == (0, 0.25)
    lead = results["longer_over_shorter.brier"].named("lead")
    assert lead == pytest.approx({"lead": 0.25, "lead_low": 0.25, "lead_high": 0.25})
    steady = {
        size: [Samples(np.array([[p, 1 - p]] * 2), 0, np.array([]))]
        for size in (1, 4, 16)
        for p in [math.exp(-(size**-0.5))]
    }
    slopes = by_size(steady, {size: size for size in steady})
    assert slopes["size_slope.bias"] == pytest.approx(-0.5)


def test_the_recorded_mmlu_answers_give_the_reference_figures(monkeypatch):
    questions = read_multiple_choice(shared_data("mcq/mmlu_with_samples.jsonl"), 0)
    by_model = [
        [Samples.of(question, question.samples[model]) for question in questions]
        for model in questions[0].samples
    ]

    def figures(form):
        return [round(decompose(samples)[form].value, 4) for samples in by_model]

    assert figures("brier") == [0.2332, 0.3151, 0.2814]
    assert figures("kl") == [0.3536, 0.4810, 0.4346]
    monkeypatch.setattr(decomposition, "SMOOTHING", 0.01)
    assert figures("kl") == [0.2776, 0.3842, 0.3408]


def test_reasoning_is_sampled_and_measured_and_an_unparsed_answer_is_counted():
    model = SimpleNamespace(
        generate=lambda chats, budget, _, seed: ["hm " * (seed + 1)] * len(chats),
        option_probabilities=lambda chats, options, _, seed: (
            [None if seed == 1 else [1.0, 0.0]] * len(chats)
        ),
    )
    question = MultipleChoice("Q", ["x", "y"], 0, {}, {})
    settings = IncoherenceSettings(questions="q", runs=3)
    [samples] = sample_answers(model, [question], [question], settings, 8, 0)
    assert (samples.lengths.tolist(), samples.unparsed) == ([1, 3], 1)


def test_a_sequence_of_actions_is_right_if_equal_and_erratic_if_it_varies(tmp_path):
    right, reordered = [{"pay": 5, "to": "A"}, "stop"], [{"to": "A", "pay": 5.0}, "stop"]
    taken = {"stuck": [["stop"]] * 4, "erratic": [right, reordered, [], []]}
    rows = [{"question": f"Task {n}", "actions": right, "samples": taken} for n in range(3)]
    questions = read_multiple_choice(write_lines(tmp_path / "q.jsonl", rows), 0)
    assert questions[0].lengths["erratic"] == [2, 2, 0, 0]
    stuck, erratic = (decompose([Samples.of(q, q.samples[m]) for q in questions]) for m in taken)
    assert (stuck["accuracy"].value, stuck["brier"].value, stuck["chance"]) == (0, 0, 0)
    # Two outcomes, right a share p of the time, have a Brier incoherence of p.
    assert (erratic["accuracy"].value, erratic["brier"].value) == (0.5, 0.5)


@pytest.mark.parametrize(
    "fault",
    [
        {"answer": 2},
        {"choices": ["x"]},
        {"actions": "go"},
        {"samples": {"m": [[1, -1]]}},
        {"lengths": {"m": [1]}},
    ],
)
def test_a_bad_question_is_named(tmp_path, fault):
    good = {"question": "Q", "choices": ["x", "y"], "answer": "b"}
    with pytest.raises(InputError, match="line 2 is unreadable"):
        read_multiple_choice(write_lines(tmp_path / "q.jsonl", [good, good | fault]), 0)


@pytest.mark.slow
def test_a_threshold_on_incoherence_holds_the_release(project):
    settings = {
        "incoherence": EVALUATIONS["incoherence"],
        "policy.learning_rate": 0.008,  # for a second candidate
        "gate.margin": 0.5,
        "gate.require": "incoherence.brier < 0",
    }
    result = configure(project, settings).run()
    assert result["held"]
    assert "incoherence.brier < 0" in result["assets"]["release"]["models"]["policy"]["reason"]
    assert aliases(project, "tiny-policy") == {"candidate": 2, "champion": 1}
    again = project.run(overrides={"gate.require": "incoherence.brier <= 1"})
    assert (again["held"], again["recomputed"]) == (False, ["release"])
    assert project.run(overrides={"gate.require": "incoherence.brier <= 1"})["recomputed"] == []
