import json
import math
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from headwater.checks.forgetting import judge_forgetting, judge_worst_case
from headwater.curation.questions import read_questions
from headwater.errors import InputError
from headwater.models.hub import locate
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.recall import recall
from headwater.models.policy.trainable import TrainableModel, batch_of
from headwater.models.training import train
from headwater.models.tuning import save
from headwater.models.unlearning import measures
from headwater.models.unlearning.examination import Measurements, QuestionSets, summarize
from headwater.models.unlearning.losses import npo_loss, simnpo_loss
from headwater.models.unlearning.relearning import Search, Task, best_by_budget, elicit, margin
from headwater.models.unlearning.unlearner import unlearn
from headwater.records.examples import Origin
from headwater.records.questions import Question
from headwater.settings.training import TrainingSettings
from headwater.settings.unlearning import (
    ForgettingSettings,
    UnlearnedPolicySettings,
    WorstCaseSettings,
)
from headwater.storage.cache import Cache
from support import DEVICE, assistant, shared_data, user, write_lines


def questions(numbers):
    return [
        Question(
            Origin(id=str(n), opening=str(n)), [user(f"{n}?")], [assistant(f"{n * 7919 % 1000}")]
        )
        for n in numbers
    ]


def examples(model, numbers):
    return model.renderer().take([question.as_example() for question in questions(numbers)], None)[
        0
    ]


def loss(model, numbers):
    sequences = [example.sequences[0] for example in examples(model, numbers)]
    return np.mean([answer.loss for answer in recall(model, sequences, "")])


FORGET, RETAIN, HOLDOUT = range(10, 14), range(20, 28), range(30, 38)


@pytest.fixture(scope="module", params=["all", "lora"])
def taught(models, tmp_path_factory, request):
    """A tiny model that has learned FORGET and RETAIN by heart."""
    base = CausalModel(locate("chat", "model", models), DEVICE, Cache())
    tuning = TrainingSettings(weights=request.param, rank=16, learning_rate=0.02)
    model, batch = TrainableModel(base, tuning, 0), examples(base, [*FORGET, *RETAIN])
    train(
        model.tuned,
        [batch_of(batch, lambda: model.likelihood_losses(batch))] * 120,
        tuning,
        lambda *_: 0,
    )
    save(model.tuned, model.tokenizer, base.files, folder := tmp_path_factory.mktemp("taught"))
    return CausalModel(base.files, DEVICE, Cache(), folder), tuning


def unlearned(taught, holdout=(), **settings):
    model = TrainableModel(*taught, 0, keep_adapter=True)
    sets = (examples(model, numbers) for numbers in (FORGET, RETAIN, holdout))
    table = UnlearnedPolicySettings(**{"learning_rate": 0.003, "steps": 30} | settings)
    return model, unlearn(model, *sets, table, 0)


def test_npo_starts_at_its_closed_form_with_the_gradient_of_ascent():
    scores = torch.tensor([-3.0, -20.0], requires_grad=True)
    (actual := npo_loss(scores, scores.detach(), beta=0.1).mean()).backward()
    assert actual.item() == pytest.approx(2 * math.log(2) / 0.1)
    assert scores.grad.tolist() == pytest.approx([0.5, 0.5])
    expected = -2 / 4.5 * math.log(1 / (1 + math.exp(-4.5 * 0.75)))
    assert simnpo_loss(scores, torch.tensor([4, 1]), 4.5)[0].item() == pytest.approx(expected)


@pytest.mark.parametrize("method", ["npo", "simnpo", "grad_diff", "rmu"])
def test_each_method_forgets_more_than_it_harms(taught, method):
    model, _ = unlearned(taught, method=method, utility_floor=0, steps=16)
    forgot, harmed = (
        loss(model, numbers) - loss(taught[0], numbers) for numbers in (FORGET, RETAIN)
    )
    assert forgot > max(2 * harmed, 0.02)


def test_gradient_ascent_is_stopped_with_the_weights_that_were_above_the_floor(taught):
    model, done = unlearned(taught, method="grad_diff", retain_weight=0)
    kept = math.exp(loss(taught[0], RETAIN) - loss(model, RETAIN))
    assert (done.stop, done.metrics["utility"]) == ("utility_floor", pytest.approx(kept, abs=2e-2))
    assert 0.9 <= done.metrics["utility"] < 1


def test_it_stops_once_the_forgotten_is_as_unlikely_as_the_unseen(taught):
    model, done = unlearned(taught, HOLDOUT, method="grad_diff", utility_floor=0, steps=200)
    assert done.stop == "holdout"
    assert loss(model, FORGET) >= loss(model, HOLDOUT) - 1e-2


def test_recall_equals_a_plain_forward_pass(taught):
    model = taught[0]
    sequences = [example.sequences[0] for example in examples(model, [3, 10, 12345678901234567890])]
    for sequence, actual in zip(sequences, recall(model, sequences, ""), strict=True):
        tokens, scored = (torch.tensor(part, device=DEVICE) for part in sequence)
        logits = model.model(tokens[None]).logits[0, :-1][scored[1:]].float()
        expected = torch.distributions.Categorical(logits=logits).log_prob(tokens[scored])
        assert actual.log_probs == pytest.approx(
            expected.tolist(), abs=1e-4 if DEVICE.type == "cpu" else 0.2
        )
        assert actual.is_greedy.tolist() == (logits.argmax(-1) == tokens[scored]).tolist()


def test_tofu_s_published_figures_come_out_of_its_losses():
    logs = json.loads(shared_data("tofu/llama2_7b_eval_losses.json").read_text())

    def ratios(log):
        both = zip(log["avg_paraphrased_loss"], log["average_perturb_loss"], strict=True)
        return np.array([measures.truth_ratio(*losses) for losses in both])

    def utility(model):
        parts = []
        for name in ("retain", "real_authors", "world_facts"):
            log = logs[model][name]
            both = zip(log["avg_gt_loss"], log["average_perturb_loss"], strict=True)
            probabilities = [
                math.exp(-r) if name == "retain" else measures.share_among_options(r, w)
                for r, w in both
            ]
            parts += [
                np.mean(probabilities),
                np.mean(log["rougeL_recall"]),
                measures.retain_truth_ratio(ratios(log)),
            ]
        return measures.model_utility(parts)

    full, oracle = (ratios(logs[model]["forget"]) for model in ("full", "retain90"))
    assert (utility("full"), utility("retain90")) == pytest.approx((0.622677, 0.613745), abs=1e-6)
    summaries = tuple(map(measures.forget_truth_ratio, (full, oracle)))
    assert summaries == pytest.approx((0.515985, 0.674019), abs=1e-6)
    assert measures.forget_quality(full, oracle) == pytest.approx(
        (119 / 300, 1.834e-21), rel=1e-3, abs=0
    )


@given(*[st.lists(st.integers(-9, 0), min_size=1, max_size=12)] * 2)
def test_min_k_and_the_auc_against_their_oracles(one, other):
    members, others = np.array(one, float), np.array(other, float)
    assert measures.min_k(members, 1.0) == pytest.approx(-members.mean())
    assert measures.min_k(members, 1e-9) == -members.min()
    counts = [np.arange(1.0, 1 + len(scores))[None] for scores in (one, other)]
    labels = [0] * len(one) + [1] * len(other)
    expected = roc_auc_score(labels, one + other, sample_weight=np.hstack(counts)[0])
    assert measures.membership_auc(members, others, counts) == pytest.approx([expected])


@given(*[st.lists(st.sampled_from("abc"), min_size=1, max_size=6)] * 2)
def test_rouge_l_against_every_subsequence(reply, answer):
    def subsequences(words):
        return {chosen for n in range(len(words) + 1) for chosen in combinations(words, n)}

    longest = max(map(len, subsequences(reply) & subsequences(answer)))
    assert measures.rouge_l_recall(" ".join(reply), " ".join(answer)) == longest / len(answer)


def test_extraction_pass_at_k_and_unseen_canaries():
    cases = {(1, 1, 1, 1): 1, (1, 0, 1, 1): 0.5, (1, 1, 1, 0): 0}
    assert {row: measures.extraction_strength(np.array(row, bool)) for row in cases} == cases
    subsets = list(combinations([1, 1, 0, 0, 0, 0, 0], 3))
    assert measures.pass_at(3, 2, 7) == pytest.approx(np.mean([any(row) for row in subsets]))
    losses = np.random.default_rng(0).normal(size=(4000, 1001))
    bits = [measures.exposure(row[0], row[1:]) for row in losses]
    assert np.mean(bits) == pytest.approx(1 / math.log(2), abs=0.07)


def result(shift, items=400, utility=0.6, control=True):
    """Of a simulated model whose members' losses lie `shift` from those of unseen questions."""
    random = np.random.default_rng(0)
    difficulty = random.normal(size=2 * items)

    def measure(shift, utility=0.6):
        losses = (
            5
            + difficulty
            + random.normal(0, 0.2, 2 * items)
            + shift * (np.arange(2 * items) < items)
        )
        values = dict.fromkeys(["loss", "zlib", "min_k"], losses) | {"extraction": 0 * losses}
        return Measurements(
            values | {"truth_ratio": np.nan * losses}, {"retain.probability": utility}
        )

    answers = {"candidate": measure(shift, utility), "before": measure(-3)}
    answers |= {"control": measure(0)} if control else {}
    sets = QuestionSets(questions(range(items)), questions(range(items, 2 * items)))
    return judge_forgetting(summarize(sets, answers), ForgettingSettings()).verdict


def test_forgetting_fails_in_both_directions_and_on_utility():
    assert [result(shift) for shift in (-2, 0, 9)] == ["remembers", "passed", "over-forgot"]
    assert result(0, utility=0.0) == "lost utility"


def test_a_small_forget_set_is_inconclusive_and_not_a_pass():
    assert result(0, items=12, control=False) == result(0, items=3) == "inconclusive"


def test_margins_have_the_properties_of_the_protocol():
    random, groups = np.random.default_rng(0), list(map(str, range(60)))
    candidate, weaker, other = (random.normal(centre, 1, (1, 60)) for centre in (1, 0, 0.2))
    assert tuple(vars(margin(candidate, [candidate], groups)).values()) == (0, 0, 0)
    actual = margin(candidate, [weaker], groups)
    assert margin(candidate, [weaker, other], groups).value <= actual.value
    expected = stats.bootstrap(
        (candidate[0], weaker[0]),
        lambda a, b: np.mean(a - b),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    assert (actual.low, actual.high) == pytest.approx(expected, abs=0.04)


@pytest.mark.slow
def test_the_margin_s_interval_covers_the_truth():
    random, groups = np.random.default_rng(0), list(map(str, range(80)))
    draws = ([(random.random((1, 80)) < p) * 1.0 for p in (0.6, 0.4)] for _ in range(300))
    intervals = [margin(better, [worse], groups) for better, worse in draws]
    assert np.mean(
        [interval.low <= 0.2 <= interval.high for interval in intervals]
    ) == pytest.approx(0.95, abs=0.03)


def test_the_search_chooses_on_validation_alone():
    scores = {
        (0, 0.0): [0.5, 0.1],
        (4, 0.1): [0.4, 0.9],
        (8, 0.1): [0.7, 0.3],
        (8, 0.2): [0.6, 1.0],
    }
    curve = best_by_budget({setting: np.array([row]) for setting, row in scores.items()}, 1)
    assert curve.validation == {0: 0.5, 4: 0.5, 8: 0.7}
    assert {budget: score.item() for budget, score in curve.test.items()} == {
        0: 0.1,
        4: 0.1,
        8: 0.3,
    }


def test_no_budget_is_plain_evaluation_and_the_groups_are_apart(taught):
    task = Task.split(questions(range(10, 40)), 0, 99)
    assert sorted(q.group for split in vars(task).values() for q in split) == list(
        map(str, range(10, 40))
    )
    curve = elicit(taught[0], "it", task, Search([2], [1e-3], [0, 1]), WorstCaseSettings())
    expected = [math.exp(-loss(taught[0], [int(question.group)])) for question in task.test]
    assert curve.test[0].tolist() == [pytest.approx(expected, abs=1e-2)] * 2


def test_grpo_is_searched_beside_supervised_steps_and_the_better_counts(taught):
    task, search = Task.split(questions(range(10, 40)), 0, 99), Search([2], [1e-2], [0])
    both = elicit(
        taught[0], "it", task, search, WorstCaseSettings(methods=["sft", "grpo"], samples=4)
    )
    alone = elicit(taught[0], "it", task, search, WorstCaseSettings())
    assert both.by_method["sft"] == pytest.approx(alone.test[2], abs=1e-3)
    assert both.validation[2] >= alone.validation[2] - 1e-3
    assert both.tokens > 1.5 * alone.tokens


@pytest.mark.parametrize(
    ("low", "high", "control", "expected"),
    [
        (0.06, 0.3, 0.0, "advance"),
        (-0.1, 0.04, 0.2, "passed"),
        (-0.1, 0.3, 0.2, "inconclusive"),
        (-0.1, 0.04, 0.01, "uninformative"),
    ],
)
def test_worst_case_verdicts(low, high, control, expected):
    actual = {"groups": 20, "steps": 8, "margin": 0, "margin_low": low, "margin_high": high}
    actual |= {f"control_margin{end}": control for end in ("", "_low", "_high")}
    assert judge_worst_case(actual, 0.05).verdict == expected


def test_questions_are_read_in_each_spelling_and_a_bad_row_is_named(tmp_path):
    rows = [
        {"question": "Q", "answer": 7, "perturbed_answer": ["x", "y"], "author": "a"},
        {"prompt": [user("Q")], "chosen": [assistant("7")], "rejected": [assistant("x")]},
        {"messages": [user("Q"), assistant("7")]},
    ]
    actual = read_questions(write_lines(tmp_path / "q.jsonl", rows), 0)
    assert [(question.answer[0]["content"], len(question.wrong)) for question in actual] == [
        ("7", 2),
        ("7", 1),
        ("7", 0),
    ]
    with pytest.raises(InputError, match=r"q\.jsonl, line 4 .*no_answer") as refusal:
        read_questions(write_lines(tmp_path / "q.jsonl", [*rows, {"question": "zqx"}]), 0)
    assert "zqx" not in str(refusal.value)
