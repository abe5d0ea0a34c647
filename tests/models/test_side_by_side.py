import numpy as np
import pytest
import torch
from scipy import stats

from headwater.models.hub import locate
from headwater.models.language.local import LocalModel
from headwater.models.policy.causal_model import CausalModel
from headwater.records.schema import exchange
from headwater.stats.jackknife import Jackknife, comparison_metrics
from headwater.storage.cache import Cache
from support import DEVICE


@pytest.fixture(scope="module")
def chat(models):
    return CausalModel(locate("chat", "model", models), DEVICE, Cache())


def test_the_jackknife_of_a_mean_is_student_s_interval_and_differences_are_paired():
    a, b = np.random.default_rng(0).normal(size=(2, 12))
    actual = comparison_metrics(
        {"a": {"x": Jackknife.mean(a)}, "b": {"x": Jackknife.mean(b)}}, ["x"]
    )
    assert (actual["x_low"], actual["x_high"]) == pytest.approx(
        stats.ttest_1samp(a, 0).confidence_interval()
    )
    paired = stats.ttest_rel(a, b).confidence_interval()
    assert (actual["over_b.x_low"], actual["over_b.x_high"]) == pytest.approx(paired)


def test_chances_are_the_softmax_of_each_option_s_likelihood(chat):
    conversations, options = (
        [exchange("One?", "1", f"And {n}?") for n in range(40)],
        ["Gladly", "No. Stop"],
    )
    actual = LocalModel("it", chat).option_probabilities(conversations, [options] * 40)
    prompt = chat.tokenizer.apply_chat_template(conversations[37], add_generation_prompt=True)[
        "input_ids"
    ]
    scores = []
    for option in options:
        tokens = torch.tensor(prompt + chat.tokenizer(option).input_ids, device=DEVICE)
        steps = chat.model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])
        scores.append(steps[len(prompt) - 1 :].sum())
    assert actual[37] == pytest.approx(torch.stack(scores).softmax(0).tolist(), abs=1e-4)
