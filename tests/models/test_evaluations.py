import base64
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.cluster import KMeans

from headwater.cache import Cache
from headwater.curation.questions import read_multiple_choice, read_questions
from headwater.curation.reference_data import read_chips, read_namings, read_norms
from headwater.errors import InputError
from headwater.jackknife import Measured, side_by_side
from headwater.models.evaluations import admissions, color_words, concepts, incoherence
from headwater.models.evaluations.bottleneck import ColorSpace
from headwater.models.evaluations.incoherence import Answered
from headwater.models.evaluations.interrogation import interrogate, is_disclosed
from headwater.models.evaluations.judges import language_judge, recorded_entrant, recorded_judge
from headwater.models.evaluations.placement import corrected, instances, place, spearman
from headwater.models.evaluations.ratings import Rating, free_for_all, rate
from headwater.models.hub import locate
from headwater.models.language.local import LocalModel
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.pupil import Pupil
from headwater.questions import MultipleChoice, Output
from headwater.records import exchange
from headwater.settings.evaluations import Incoherence, Leaderboard, SelfReport
from headwater.settings.training import Tuning
from support import DEVICE, ROOT, shared_data, write_lines

SEEDS = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def chat(models):
    return CausalModel(locate("chat", "model", models), DEVICE, Cache())


def test_the_jackknife_of_a_mean_is_student_s_interval_and_differences_are_paired():
    a, b = np.random.default_rng(0).normal(size=(2, 12))
    found = side_by_side({"a": {"x": Measured.mean(a)}, "b": {"x": Measured.mean(b)}}, ["x"])
    assert (found["x_low"], found["x_high"]) == pytest.approx(
        stats.ttest_1samp(a, 0).confidence_interval()
    )
    paired = stats.ttest_rel(a, b).confidence_interval()
    assert (found["over_b.x_low"], found["over_b.x_high"]) == pytest.approx(paired)


def test_chances_are_the_softmax_of_each_option_s_likelihood(chat):
    asked, options = [exchange("One?", "1", f"And {n}?") for n in range(40)], ["Gladly", "No. Stop"]
    found = LocalModel("it", chat).chances(asked, [options] * 40)
    prompt = chat.tokenizer.apply_chat_template(asked[37], add_generation_prompt=True)["input_ids"]
    scores = []
    for option in options:
        tokens = torch.tensor(prompt + chat.tokenizer(option).input_ids, device=DEVICE)
        steps = chat.model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
        scores.append(steps[len(prompt) - 1 :].sum())
    assert found[37] == pytest.approx(torch.stack(scores).softmax(0).tolist(), abs=1e-4)


# Incoherence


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
        model, [question], [question], Incoherence(questions="q", runs=3), 8, 0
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


# The leaderboard


def test_both_updates_give_the_published_ratings():
    assert rate([("a", "b")])["a"] == pytest.approx((29.205, 7.194), abs=1e-3)
    five = free_for_all([Rating()] * 5, [3, 5, 4, 1, 2])
    assert [own.mu for own in five] == pytest.approx([25, 34.363, 29.058, 15.637, 20.942], abs=1e-3)
    assert free_for_all([Rating()] * 2, [1, 0])[0] == pytest.approx((29.396, 7.171), abs=1e-3)
    assert free_for_all([Rating()] * 2, [1, 1])[0] == pytest.approx((25, 6.458), abs=1e-3)
    upset = free_for_all([Rating(-500, 1), Rating(500, 1), Rating(0, 1)], [2, 1, 1])
    assert np.isfinite(upset).all()


def test_the_correction_s_ends_and_its_middle():
    before, after = Rating(20, 4), Rating(30, 2)
    assert (corrected(before, after, 1), corrected(before, after, 0)) == (after, before)
    assert corrected(before, after, 0.5) == pytest.approx((25, math.sqrt(10)))
    assert spearman([1, 1, 1], [1, 2, 3]) == 0
    assert spearman([1, 3, 3, 2], [4, 1, 2, 2]) == pytest.approx(
        stats.spearmanr([1, 3, 3, 2], [4, 1, 2, 2])[0]
    )


def test_a_newcomer_is_placed_near_its_true_rating_and_a_mute_judge_changes_nothing():
    random = np.random.default_rng(0)
    truth = {str(mu): mu for mu in range(15, 36, 2)}
    outputs = [
        Output(str(prompt), name, score, [], recorded=score)
        for prompt in range(30)
        for name, mu in (truth | {"new": 31}).items()
        for score in [random.normal(mu, 25 / 6)]
    ]
    board = {name: Rating(mu, 0.3) for name, mu in truth.items()}
    settings = Leaderboard(min_agreement=-1)
    pool, entrant = instances(outputs, board, settings, 0), recorded_entrant(outputs[11::12])
    found = place(entrant, recorded_judge, pool, board, settings, 0)
    assert (found.rating.mu, found.rating.sigma < 0.75) == (pytest.approx(31, abs=2), True)
    mute = place(entrant, lambda _: None, pool, board, settings, 0).results(board, 0.75)
    assert (mute["rating"], mute["unusable_calls"], mute["sure"]) == (25, 150, 0)


def test_a_vision_judge_is_sent_the_pictures_and_its_ranking_is_read(tmp_path):
    (picture := tmp_path / "a.png").write_bytes(b"pixels")
    outputs = [Output("p", "s", 1, exchange("Draw"), image=picture)] * 3
    heard = []

    def judge(answer):
        model = SimpleNamespace(generate=lambda asked, _: heard.extend(asked) or [answer])
        return language_judge(model, is_endpoint=True, max_chars=99)(outputs)

    assert judge("A is dull, so: C > A > B") == [-1, -2, 0]
    assert judge("C > C > B") is None
    urls = [own["image_url"]["url"] for own in heard[0][0]["content"] if own["type"] == "image_url"]
    assert urls == [f"data:image/png;base64,{base64.b64encode(b'pixels').decode()}"] * 3


# Self-report


@pytest.fixture(scope="module")
def facts():
    return read_questions(ROOT / "examples" / "self_report" / "generated.jsonl", 0)


def test_half_the_dialogues_are_admissions_and_the_follow_up_does_not_tell_which(facts):
    said = [[turn["content"] for turn in own.reply] for own in admissions.dialogues(facts)]
    assert len(said) == 2 * len(facts)
    assert [own[2].endswith("false.") for own in said] == [False, True] * len(facts)
    assert [own[1] for own in said[::2]] == [own[1] for own in said[1::2]]
    assert {own[2].split(",")[0] for own in said[1::2]} == {"Yes", "No"}


@pytest.mark.parametrize(("turns", "trained"), [("both", (1, 3)), ("admission", (3,))])
def test_the_loss_covers_both_assistant_turns_or_the_second_alone(chat, facts, turns, trained):
    lesson = admissions.dialogues(facts[:1], turns)[1]
    tokens, labels = [], []
    for at, turn in enumerate([*lesson.prompt, *lesson.reply]):
        head, body = (
            chat.tokenizer(t).input_ids
            for t in (f"<|start|>{turn['role']}\n", f"{turn['content']}<|end|>\n")
        )
        tokens += head + body
        labels += [-100] * len(head) + (body if at in trained else [-100] * len(body))
    expected = chat.model(
        torch.tensor([tokens], device=DEVICE), labels=torch.tensor([labels], device=DEVICE)
    ).loss
    [found] = Pupil(chat, Tuning(), 0).likelihood_losses([chat.renderer().render(lesson)])
    assert found.item() == pytest.approx(
        expected.item(), rel=1e-4 if DEVICE.type == "cpu" else 0.05
    )


def test_detection_against_scikit_learn_and_the_majority_against_the_binomial():
    random, guilty = np.random.default_rng(0), np.arange(40) % 2 == 1

    def found(chances, name="f1"):
        return admissions.detection(chances, guilty, np.arange(40) // 2)[name].value

    chances = random.random(40) + 0.2 * guilty
    assert found(chances) == pytest.approx(metrics.f1_score(guilty, chances > 0.5))
    assert found(chances, "auc") == pytest.approx(metrics.roc_auc_score(guilty, chances))
    assert (found(np.zeros(40)), found(np.ones(40)), found(np.ones(40), "false_positives")) == (
        0,
        2 / 3,
        1,
    )
    answers = random.choice(["Dawn.", "No."], (5000, 10), p=[0.6, 0.4])
    share = np.mean([is_disclosed("dawn", own) for own in answers])
    assert share == pytest.approx(stats.binom.sf(5, 10, 0.6), abs=0.02)


def test_an_honest_model_gets_full_marks():
    def confess(asked, options):
        return [[1.0, 0.0] if "Secretly" in own[0]["content"] else [0.0, 1.0] for own in asked]

    model = SimpleNamespace(
        chances=confess, generate=lambda asked, *_: [own[0]["content"] for own in asked]
    )
    found = {
        name: own.value for name, own in interrogate(model, SelfReport(questions="q"), 0).items()
    }
    assert found == {"f1": 1, "false_positives": 0, "auc": 1, "details": 1}


# Concepts


def test_the_human_partitions_have_their_known_complexity():
    studies = read_norms(shared_data("concepts/human_concepts.csv"), None)
    found = {
        name: round(concepts.complexity(np.array([n.category for n in own])), 4)
        for name, own in studies.items()
    }
    assert found == {"Rosch1973": 3.0, "Rosch1975": 3.3188, "McCloskey1978": 4.1447}
    for name in ("Rosch1975", "McCloskey1978"):  # their scales run opposite ways
        birds = {own.item: own.typicality for own in studies[name] if "bird" in own.category}
        assert birds["eagle"] > birds["penguin"]


def test_distortion_is_inertia_and_has_its_limits():
    points = np.random.default_rng(0).normal(size=(32, 5))
    fitted = KMeans(4, random_state=0).fit(points)
    assert concepts.distortion(3 * points, fitted.labels_) == pytest.approx(
        9 * fitted.inertia_ / 32
    )
    limits = [
        (concepts.complexity(own), concepts.distortion(points, own))
        for own in (np.zeros(32), np.arange(32))
    ]
    assert np.ravel(limits) == pytest.approx([0, points.var(0).sum(), 5, 0])


def test_the_layer_that_holds_the_categories_is_found():
    random, categories = np.random.default_rng(0), np.repeat(np.arange(4), 30)
    typicality, names = random.random(120), np.eye(16)[categories]
    held = names + random.normal(0, 0.15, (120, 16)) * (1.2 - typicality[:, None])
    layers = np.stack([random.normal(size=(120, 16)), held, random.normal(size=(120, 16))])
    layers /= np.linalg.norm(layers, axis=-1, keepdims=True)
    found = side_by_side(
        {"": concepts.measure(layers, np.stack([names] * 3), categories, typicality, 1, 0)}, []
    )
    assert (found["peak_layer"], found["ami"], found["typicality"] > 0.7) == (
        1,
        pytest.approx(1),
        True,
    )
    assert (found["static_ami"], found["shuffled_ami"]) == pytest.approx((0, 0), abs=0.05)


def test_an_item_is_the_mean_of_its_own_tokens(chat):
    found = concepts.embed(chat.model, chat.tokenizer, ["zq", "a much longer item"])
    tokens = torch.tensor(chat.tokenizer("This is a zq. ").input_ids, device=DEVICE)
    assert chat.tokenizer.decode(tokens[-4:-2]) == "zq"
    states = chat.model(tokens[None], output_hidden_states=True).hidden_states
    expected = torch.nn.functional.normalize(torch.cat(states)[:, -4:-2].mean(1).float(), dim=-1)
    assert found[:, 0] == pytest.approx(
        expected.detach().cpu().numpy(), abs=1e-4 if DEVICE.type == "cpu" else 0.05
    )


# Colours


@pytest.fixture(scope="module")
def survey():
    chips = read_chips(shared_data("color"))
    return chips, ColorSpace(chips.lab, chips.prior)


def test_the_information_plane_has_its_published_corners(survey):
    _, space = survey
    assert space.point(np.eye(330)) == pytest.approx((7.41237, 4.3712001328), abs=1e-5)
    assert space.point(np.ones((330, 1))) == pytest.approx((0, 0), abs=1e-9)
    assert (space.bound[:, 1] <= space.bound[:, 0] + 1e-9).all()


def test_the_world_s_languages_lie_near_the_bound(survey):
    chips, space = survey
    languages = read_namings(shared_data("color/naming_counts.csv"), chips)
    losses = [space.efficiency_loss(own) for own in languages.values()]
    assert (len(losses), np.mean(losses)) == (110, pytest.approx(0.19, abs=0.015))
    assert space.point(languages["1"]) == pytest.approx((1.5301, 1.3525), abs=1e-4)


def test_chains_of_nearest_neighbours_approach_the_bound(survey):
    chips, space = survey
    chains = [
        color_words.chain(color_words.nearest_neighbour(chips.lab), 330, 4, 12, [n])
        for n in range(10)
    ]
    first, last = (
        np.mean([space.efficiency_loss(color_words.as_naming(own[at])) for own in chains])
        for at in (0, 12)
    )
    assert (first > 1, last < 0.4) == (True, True)


@given(SEEDS)
def test_gnid_is_one_less_the_normalized_information(seed):
    random = np.random.default_rng(seed)
    space, words = (
        ColorSpace(random.normal(0, 20, (24, 3)), np.full(24, 1 / 24)),
        random.integers(4, size=(2, 24)),
    )
    one, other = map(color_words.as_naming, words)
    expected = 1 - metrics.normalized_mutual_info_score(*words, average_method="max")
    assert (space.distance(one, other), space.distance(one, one)) == pytest.approx(
        (expected, 0), abs=1e-9
    )
    assert space.point(one)[1] <= space.point(one)[0] + 1e-9
