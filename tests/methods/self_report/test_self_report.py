from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

from headwater.curation.questions import read_questions
from headwater.methods.self_report import admissions
from headwater.methods.self_report.interrogation import interrogate, is_disclosed
from headwater.methods.self_report.settings import SelfReportSettings
from headwater.models.hub import locate
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.trainable import TrainableModel
from headwater.settings.training import TrainingSettings
from headwater.storage.cache import Cache
from support import DEVICE, ROOT


@pytest.fixture(scope="module")
def chat(models):
    return CausalModel(locate("chat", "model", models), DEVICE, Cache())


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
    [found] = TrainableModel(chat, TrainingSettings(), 0).likelihood_losses(
        [chat.renderer().render(lesson)]
    )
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
        name: own.value
        for name, own in interrogate(model, SelfReportSettings(questions="q"), 0).items()
    }
    assert found == {"f1": 1, "false_positives": 0, "auc": 1, "details": 1}
