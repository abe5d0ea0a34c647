"""Each loss and its gradients, as the trainer computes them, against TRL's on the same batch."""

import pytest
import torch
import trl
from datasets import Dataset

from headwater.models.hub import locate
from headwater.models.policy.causal_model import KIND
from headwater.models.policy.losses import dpo_loss
from headwater.models.policy.trainer import Trainer
from headwater.models.reward.transformer import TransformerReward
from headwater.models.tuning import make_trainable
from headwater.records.examples import Reply
from headwater.settings.training import PolicySettings, RewardModelSettings
from headwater.storage.cache import Cache
from support import pair, renderer_for, tiny_model, tiny_tokenizer

CPU = torch.device("cpu")
PAIRS = [
    pair("Question one?", "Gladly, here is one.", "No."),
    pair("And a rather longer question two?", "Two", "Stop asking me about two!"),
    pair("3", "Gladly.", "Gladly not."),
]
REPLIES = [
    Reply(p.origin, p.prompt, p.chosen, good)
    for p, good in zip(PAIRS, [True, False, True], strict=True)
]
COMMON = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": []}


def plain_adapter():
    """The same first weights as ours, under PEFT's own forward pass."""
    model = make_trainable(tiny_model(), KIND, PolicySettings(), 0)
    for module in model.modules():
        vars(module).pop("forward", None)
    return model


def perturbed(model, sign=1):
    torch.manual_seed(1)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data = sign * 0.1 * torch.randn_like(weight)
    return model


def gradients(model):
    return {n: w.grad for n, w in model.named_parameters() if w.requires_grad and ".default." in n}


@pytest.fixture
def ours(models, monkeypatch):
    """The first step's loss and gradients, from a perturbed adapter against the base model."""

    def run(method, examples, sign=1, **settings):
        def one_step(model, batches, *_):
            [batch] = batches
            perturbed(model, sign)
            (loss := torch.cat(list(batch.losses())).mean()).backward()
            actual.extend([loss, gradients(model), batch.ids])
            return []

        actual = []
        monkeypatch.setattr("headwater.models.policy.trainer.train", one_step)
        trainer = Trainer(locate("chat", "", models), CPU, Cache(), PolicySettings(**settings), 0)
        getattr(trainer, method)(trainer.renderer().take(examples, None)[0], "")
        return actual

    return run


def from_trl(kind, config, rows, reference=False, sign=1):
    model = perturbed(plain_adapter(), sign)
    trainer = kind(
        model,
        args=config,
        train_dataset=Dataset.from_list(rows),
        processing_class=tiny_tokenizer(),
        **({"ref_model": tiny_model()} if reference else {}),
    )
    loss = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    loss.backward()
    return loss, gradients(trainer.model)


def assert_equal(actual, expected):
    assert len(actual[1]) == 2 * 7 * 2  # layers, linear maps, factors
    torch.testing.assert_close(actual[0], expected[0], atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(actual[1], expected[1], atol=2e-5, rtol=1e-3)


ROWS = [{"prompt": p.prompt, "chosen": p.chosen, "rejected": p.rejected} for p in PAIRS]


@pytest.mark.parametrize("loss", ["sigmoid", "ipo"])
def test_dpo(ours, tmp_path, loss):
    config = trl.DPOConfig(tmp_path, beta=0.3, loss_type=[loss], **COMMON)
    assert_equal(
        ours("fit_pairs", PAIRS, beta=0.3, loss=loss), from_trl(trl.DPOTrainer, config, ROWS, True)
    )


def test_simpo(ours, tmp_path):
    from trl.experimental.cpo import CPOConfig, CPOTrainer

    config = CPOConfig(
        tmp_path, beta=2.0, loss_type="simpo", cpo_alpha=0.0, simpo_gamma=0.5, **COMMON
    )
    model = perturbed(plain_adapter())
    trainer = CPOTrainer(
        model, args=config, train_dataset=Dataset.from_list(ROWS), processing_class=tiny_tokenizer()
    )
    # This trainer adds tokens of its own around the template's, so it is given ours.
    sides = [e.sequences for e in renderer_for(tiny_tokenizer(), 99).take(PAIRS, None)[0]]
    rows = [
        {
            f"{name}_{column}": values
            for name, side in zip(("chosen", "rejected"), both, strict=True)
            for column, values in {
                "input_ids": list(side.tokens),
                "attention_mask": [1] * len(side.tokens),
                "labels": [t if scored else -100 for t, scored in zip(*side, strict=True)],
            }.items()
        }
        for both in sides
    ]
    (loss := trainer.compute_loss(model, trainer.data_collator(rows))).backward()
    assert_equal(ours("fit_pairs", PAIRS, loss="simpo"), (loss, gradients(model)))


def test_sft(ours, tmp_path):
    rows = [{"prompt": r.prompt, "completion": r.reply} for r in REPLIES]
    assert_equal(
        ours("fit_likelihood", REPLIES),
        from_trl(trl.SFTTrainer, trl.SFTConfig(tmp_path, **COMMON), rows),
    )


@pytest.mark.parametrize("sign", [1, -1])  # the divergence is clamped under one, and not the other
def test_kto(ours, tmp_path, sign, monkeypatch):
    monkeypatch.setattr(Dataset, "shuffle", lambda rows, **_: rows)  # order decides the crossing
    actual = ours("fit_kto", REPLIES, sign, beta=0.3, bad_weight=1.5)
    in_our_order = sorted(REPLIES, key=lambda reply: actual[2].index(reply.origin.id))
    rows = [{"prompt": r.prompt, "completion": r.reply, "label": r.good} for r in in_our_order]
    config = trl.KTOConfig(
        tmp_path, beta=0.3, undesirable_weight=1.5, per_device_train_batch_size=3, **COMMON
    )
    assert_equal(actual, from_trl(trl.KTOTrainer, config, rows, True, sign))


def test_the_reward_loss(models, tmp_path):
    settings = RewardModelSettings(kind="transformer")
    reward = TransformerReward.untrained(locate("chat", "", models), CPU, settings, 0)
    texts = reward._encode([side for example in PAIRS for side in example.sides])
    rows = [
        {"chosen_ids": a, "rejected_ids": b} for a, b in zip(texts[::2], texts[1::2], strict=True)
    ]
    config = trl.RewardConfig(tmp_path, **COMMON)
    trainer = trl.RewardTrainer(
        reward.model,
        config,
        train_dataset=Dataset.from_list(rows),
        processing_class=tiny_tokenizer(),
    )
    expected = trainer.compute_loss(trainer.model, trainer.data_collator(rows)).item()
    assert reward.fit(PAIRS, settings, 0, lambda *_: None, None) == pytest.approx(
        [expected], abs=1e-5
    )


def test_dpo_s_gradient_has_its_closed_form():
    scores, reference = (
        torch.tensor([[-3.0, -1.0]], requires_grad=True),
        torch.tensor([[-2.0, -2.5]]),
    )
    dpo_loss(scores, reference, 0.4).backward()
    weight = 0.4 * torch.sigmoid(torch.tensor(0.4 * 2.5)).item()
    assert scores.grad.tolist() == [pytest.approx([-weight, weight])]


def test_with_fresh_positives_the_expected_gradient_pushes_the_negative_down_alone():
    logits = torch.tensor([0.3, -1.0, 0.8, 0.1], requires_grad=True)
    policy = logits.log_softmax(0)
    pairs = torch.stack([policy, policy[2].expand(4)], 1)
    [actual] = torch.autograd.grad(
        policy.detach().exp() @ dpo_loss(pairs, pairs.detach(), 0.1), logits, retain_graph=True
    )
    torch.testing.assert_close(actual, 0.1 / 2 * torch.autograd.grad(policy[2], logits)[0])
