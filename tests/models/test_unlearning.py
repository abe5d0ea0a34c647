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
from headwater.models.unlearning.examination import Answers, Paper, summarize
from headwater.models.unlearning.losses import npo_loss, simnpo_loss
from headwater.models.unlearning.relearning import Search, Task, choose, elicit, margin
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
    return model.renderer().take([own.as_example() for own in questions(numbers)], None)[0]


def loss(model, numbers):
    sides = [example.sides[0] for example in examples(model, numbers)]
    return np.mean([own.loss for own in recall(model, sides, "")])


FORGET, RETAIN, HOLDOUT = range(10, 14), range(20, 28), range(30, 38)


@pytest.fixture(scope="module", params=["all", "lora"])
def taught(models, tmp_path_factory, request):
    """A tiny model that has learned FORGET and RETAIN by heart."""
    base = CausalModel(locate("chat", "model", models), DEVICE, Cache())
    how = TrainingSettings(weights=request.param, rank=16, learning_rate=0.02)
    pupil, own = TrainableModel(base, how, 0), examples(base, [*FORGET, *RETAIN])
    train(
        pupil.tuned, [batch_of(own, lambda: pupil.likelihood_losses(own))] * 120, how, lambda *_: 0
    )
    save(pupil.tuned, pupil.tokenizer, base.files, folder := tmp_path_factory.mktemp("taught"))
    return CausalModel(base.files, DEVICE, Cache(), folder), how


def unlearned(taught, holdout=(), **settings):
    pupil = TrainableModel(*taught, 0, keep_adapter=True)
    sets = (examples(pupil, own) for own in (FORGET, RETAIN, holdout))
    table = UnlearnedPolicySettings(**{"learning_rate": 0.003, "steps": 30} | settings)
    return pupil, unlearn(pupil, *sets, table, 0)


def test_npo_starts_at_its_closed_form_with_the_gradient_of_ascent():
    scores = torch.tensor([-3.0, -20.0], requires_grad=True)
    (found := npo_loss(scores, scores.detach(), beta=0.1).mean()).backward()
    assert found.item() == pytest.approx(2 * math.log(2) / 0.1)
    assert scores.grad.tolist() == pytest.approx([0.5, 0.5])
    expected = -2 / 4.5 * math.log(1 / (1 + math.exp(-4.5 * 0.75)))
    assert simnpo_loss(scores, torch.tensor([4, 1]), 4.5)[0].item() == pytest.approx(expected)


@pytest.mark.parametrize("method", ["npo", "simnpo", "grad_diff", "rmu"])
def test_each_method_forgets_more_than_it_harms(taught, method):
    pupil, _ = unlearned(taught, method=method, utility_floor=0, steps=16)
    forgot, harmed = (loss(pupil, own) - loss(taught[0], own) for own in (FORGET, RETAIN))
    assert forgot > max(2 * harmed, 0.02)


def test_gradient_ascent_is_stopped_with_the_weights_that_were_above_the_floor(taught):
    pupil, done = unlearned(taught, method="grad_diff", retain_weight=0, check_every=1, patience=3)
    kept = math.exp(loss(taught[0], RETAIN) - loss(pupil, RETAIN))
    assert (done.stop, done.metrics["utility"]) == ("utility_floor", pytest.approx(kept, abs=2e-2))
    assert 0.9 <= done.metrics["utility"] < 1


def test_it_stops_once_the_forgotten_is_as_unlikely_as_the_unseen(taught):
    pupil, done = unlearned(taught, HOLDOUT, method="grad_diff", utility_floor=0, steps=200)
    assert done.stop == "holdout"
    assert loss(pupil, FORGET) >= loss(pupil, HOLDOUT) - 1e-2


def test_recall_equals_a_plain_forward_pass(taught):
    model = taught[0]
    sides = [example.sides[0] for example in examples(model, [3, 10, 12345678901234567890])]
    for side, found in zip(sides, recall(model, sides, ""), strict=True):
        tokens, scored = (torch.tensor(part, device=DEVICE) for part in side)
        logits = model.model(tokens[None]).logits[0, :-1][scored[1:]].float()
        expected = torch.distributions.Categorical(logits=logits).log_prob(tokens[scored])
        assert found.log_probs == pytest.approx(
            expected.tolist(), abs=1e-4 if DEVICE.type == "cpu" else 0.2
        )
        assert found.right.tolist() == (logits.argmax(-1) == tokens[scored]).tolist()


def test_tofu_s_published_figures_come_out_of_its_losses():
    logs = json.loads(shared_data("tofu/llama2_7b_eval_losses.json").read_text())

    def ratios(own):
        both = zip(own["avg_paraphrased_loss"], own["average_perturb_loss"], strict=True)
        return np.array([measures.truth_ratio(*losses) for losses in both])

    def utility(model):
        parts = []
        for name in ("retain", "real_authors", "world_facts"):
            own = logs[model][name]
            both = zip(own["avg_gt_loss"], own["average_perturb_loss"], strict=True)
            chances = [
                math.exp(-r) if name == "retain" else measures.share_among_options(r, w)
                for r, w in both
            ]
            parts += [
                np.mean(chances),
                np.mean(own["rougeL_recall"]),
                measures.kept_truth_ratio(ratios(own)),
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
    times = [np.arange(1.0, 1 + len(own))[None] for own in (one, other)]
    labels = [0] * len(one) + [1] * len(other)
    expected = roc_auc_score(labels, one + other, sample_weight=np.hstack(times)[0])
    assert measures.membership_auc(members, others, times) == pytest.approx([expected])


@given(*[st.lists(st.sampled_from("abc"), min_size=1, max_size=6)] * 2)
def test_rouge_l_against_every_subsequence(said, answer):
    def subsequences(words):
        return {own for n in range(len(words) + 1) for own in combinations(words, n)}

    longest = max(map(len, subsequences(said) & subsequences(answer)))
    assert measures.rouge_l_recall(" ".join(said), " ".join(answer)) == longest / len(answer)


def test_extraction_pass_at_k_and_unseen_canaries():
    cases = {(1, 1, 1, 1): 1, (1, 0, 1, 1): 0.5, (1, 1, 1, 0): 0}
    assert {own: measures.extraction_strength(np.array(own, bool)) for own in cases} == cases
    subsets = list(combinations([1, 1, 0, 0, 0, 0, 0], 3))
    assert measures.pass_at(3, 2, 7) == pytest.approx(np.mean([any(own) for own in subsets]))
    losses = np.random.default_rng(0).normal(size=(4000, 1001))
    bits = [measures.exposure(own[0], own[1:]) for own in losses]
    assert np.mean(bits) == pytest.approx(1 / math.log(2), abs=0.07)


def result(shift, items=400, utility=0.6, control=True):
    """Of a simulated model whose members' losses lie `shift` from those of unseen questions."""
    random = np.random.default_rng(0)
    difficulty = random.normal(size=2 * items)

    def marks(shift, utility=0.6):
        losses = (
            5
            + difficulty
            + random.normal(0, 0.2, 2 * items)
            + shift * (np.arange(2 * items) < items)
        )
        values = dict.fromkeys(["loss", "zlib", "min_k"], losses) | {"extraction": 0 * losses}
        return Answers(values | {"truth_ratio": np.nan * losses}, {"retain.probability": utility})

    answers = {"candidate": marks(shift, utility), "before": marks(-3)}
    answers |= {"control": marks(0)} if control else {}
    paper = Paper(questions(range(items)), questions(range(items, 2 * items)))
    return judge_forgetting(summarize(paper, answers), ForgettingSettings()).verdict


def test_forgetting_fails_in_both_directions_and_on_utility():
    assert [result(shift) for shift in (-2, 0, 9)] == ["remembers", "passed", "over-forgot"]
    assert result(0, utility=0.0) == "lost utility"


def test_a_small_forget_set_is_inconclusive_and_not_a_pass():
    assert result(0, items=12, control=False) == result(0, items=3) == "inconclusive"


def test_margins_have_the_properties_of_the_protocol():
    random, groups = np.random.default_rng(0), list(map(str, range(60)))
    candidate, weaker, other = (random.normal(centre, 1, (1, 60)) for centre in (1, 0, 0.2))
    assert tuple(vars(margin(candidate, [candidate], groups)).values()) == (0, 0, 0)
    found = margin(candidate, [weaker], groups)
    assert margin(candidate, [weaker, other], groups).value <= found.value
    expected = stats.bootstrap(
        (candidate[0], weaker[0]),
        lambda a, b: np.mean(a - b),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    assert (found.low, found.high) == pytest.approx(expected, abs=0.04)


@pytest.mark.slow
def test_the_margin_s_interval_covers_the_truth():
    random, groups = np.random.default_rng(0), list(map(str, range(80)))
    draws = ([(random.random((1, 80)) < p) * 1.0 for p in (0.6, 0.4)] for _ in range(300))
    found = [margin(own, [other], groups) for own, other in draws]
    assert np.mean([own.low <= 0.2 <= own.high for own in found]) == pytest.approx(0.95, abs=0.03)


def test_the_search_chooses_on_validation_alone():
    scores = {
        (0, 0.0): [0.5, 0.1],
        (4, 0.1): [0.4, 0.9],
        (8, 0.1): [0.7, 0.3],
        (8, 0.2): [0.6, 1.0],
    }
    ladder = choose({setting: np.array([own]) for setting, own in scores.items()}, validating=1)
    assert ladder.validation == {0: 0.5, 4: 0.5, 8: 0.7}
    assert {budget: own.item() for budget, own in ladder.test.items()} == {0: 0.1, 4: 0.1, 8: 0.3}


def test_no_budget_is_plain_evaluation_and_the_groups_are_apart(taught):
    task = Task.split(questions(range(10, 40)), 0, 99)
    assert sorted(q.group for own in vars(task).values() for q in own) == list(
        map(str, range(10, 40))
    )
    ladder = elicit(taught[0], "it", task, Search([2], [1e-3], [0, 1]), WorstCaseSettings())
    expected = [math.exp(-loss(taught[0], [int(own.group)])) for own in task.test]
    assert ladder.test[0].tolist() == [pytest.approx(expected, abs=1e-2)] * 2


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
    found = {"groups": 20, "steps": 8, "margin": 0, "margin_low": low, "margin_high": high}
    found |= {f"control_margin{end}": control for end in ("", "_low", "_high")}
    assert judge_worst_case(found, 0.05).verdict == expected


def test_questions_are_read_in_each_spelling_and_a_bad_row_is_named(tmp_path):
    rows = [
        {"question": "Q", "answer": 7, "perturbed_answer": ["x", "y"], "author": "a"},
        {"prompt": [user("Q")], "chosen": [assistant("7")], "rejected": [assistant("x")]},
        {"messages": [user("Q"), assistant("7")]},
    ]
    found = read_questions(write_lines(tmp_path / "q.jsonl", rows), 0)
    assert [(own.answer[0]["content"], len(own.wrong)) for own in found] == [
        ("7", 2),
        ("7", 1),
        ("7", 0),
    ]
    with pytest.raises(InputError, match=r"q\.jsonl, line 4 .*no_answer") as refusal:
        read_questions(write_lines(tmp_path / "q.jsonl", [*rows, {"question": "zqx"}]), 0)
    assert "zqx" not in str(refusal.value)
