import math

import pytest
import torch

from headwater.cache import Cache
from headwater.errors import HeadwaterError
from headwater.models.hub import locate
from headwater.models.policy.adapter import attach, tensors_of
from headwater.models.policy.dpo import train_dpo
from headwater.models.policy.language_model import LanguageModel
from headwater.models.policy.losses import dpo_loss
from headwater.models.policy.rendering import Renderer
from headwater.models.policy.scoring import Scorer, packed_log_probs
from headwater.models.training import Batch, train
from headwater.models.weights import version_of_weights
from headwater.settings.schema import Policy
from support import pair, tiny_model, tiny_tokenizer

PAIRS = [
    pair("Question one?", "Gladly, here is one.", "No."),
    pair("And a rather longer question two?", "Two", "Stop asking me about two!"),
    pair("3", "Gladly.", "Gladly not."),
]


@pytest.fixture(scope="module")
def examples():
    return Renderer(tiny_tokenizer(), 512).take(PAIRS, None)[0]


def oracle(model, examples):
    """Each reply's log-probability, from transformers' own loss."""
    sums = []
    for example in examples:
        for branch in example.branches:
            tokens = torch.tensor([example.prompt + branch.tokens])
            labels = tokens.clone()
            labels[0, : len(example.prompt)] = -100
            sums.append(-model(tokens, labels=labels).loss * len(branch.tokens))
    return torch.stack(sums).view(-1, 2)


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "gpt2", "gpt_neox"])
def test_the_fast_path_gives_the_plain_log_probabilities(architecture, examples):
    model = tiny_model(architecture)
    assert Scorer(model)._can_pack
    torch.testing.assert_close(packed_log_probs(model, examples), oracle(model, examples))


@pytest.mark.parametrize(
    ("architecture", "options"), [("mistral", {"sliding_window": 20}), ("bloom", {})]
)
def test_other_architectures_fall_back_and_stay_right(architecture, options, examples):
    model = tiny_model(architecture, **options)
    torch.testing.assert_close(Scorer(model)(examples), oracle(model, examples))


def test_the_loss_and_its_gradients_equal_trl_s(examples, tmp_path):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    def tuned():
        model = attach(tiny_model(), rank=4, seed=0)
        torch.manual_seed(1)
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=0.1)
        return model

    def gradients(model):
        return {
            n: w.grad for n, w in model.named_parameters() if w.requires_grad and ".default." in n
        }

    rows = [{"prompt": p.prompt, "chosen": p.chosen, "rejected": p.rejected} for p in PAIRS]
    config = DPOConfig(
        tmp_path, beta=0.3, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[]
    )
    trainer = DPOTrainer(
        tuned(),
        tiny_model(),
        config,
        train_dataset=Dataset.from_list(rows),
        processing_class=tiny_tokenizer(),
    )
    expected = trainer.compute_loss(
        trainer.model, trainer.data_collator(list(trainer.train_dataset))
    )
    expected.backward()

    model = tuned()
    with torch.no_grad():
        reference = packed_log_probs(tiny_model(), examples)
    loss = dpo_loss(packed_log_probs(model, examples), reference, beta=0.3).mean()
    loss.backward()
    assert abs(loss.item() - math.log(2)) > 0.01
    torch.testing.assert_close(loss, expected)
    assert len(gradients(model)) == 2 * 7 * 2  # layers, linear maps, factors
    torch.testing.assert_close(gradients(model), gradients(trainer.model), atol=1e-5, rtol=1e-4)


@pytest.fixture
def base(models, tmp_path):
    def create(cache):
        return LanguageModel(
            locate("chat", "", models), torch.device("cpu"), Cache(tmp_path / cache)
        )

    return create


def test_training_starts_at_ln_2_learns_and_ignores_order_and_caches(base, examples):
    def run(cache, examples):
        settings = Policy(epochs=4, batch_size=2, learning_rate=0.01)
        model, losses = train_dpo(base(cache), examples, settings, 0, lambda *_: None)
        return version_of_weights(tensors_of(model)), losses

    version, losses = run("cold", examples)
    assert losses[0] == pytest.approx(math.log(2), abs=1e-5)
    assert losses[-1] < 0.3
    base("warm").log_probs(examples[1:], "")
    assert run("warm", examples[::-1])[0] == version


def test_cached_reference_scores_need_no_model(base, examples):
    scores, again = base("cache").log_probs(examples, ""), base("cache")
    again.load = lambda: pytest.fail("the model was loaded")
    assert torch.equal(again.log_probs(examples[::-1], ""), scores.flip(0))


def test_a_non_finite_loss_stops_training_and_names_the_rows():
    weight = torch.ones(1, requires_grad=True)
    batches = [Batch([1.0], ["fine"], 1), Batch([math.inf], ["culprit"], 1)]
    with pytest.raises(HeadwaterError, match="step 2, on the rows culprit"):
        train([weight], batches, lambda part: weight * part, 0.1, lambda *_: None)
