"""The mixture of LoRA experts, and the rewards for its routing."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from scipy.stats import entropy

from headwater.models.experts import recording_routes
from headwater.models.hub import locate
from headwater.models.policy.causal_model import KIND, CausalModel
from headwater.models.policy.trainable import TrainableModel
from headwater.models.reinforcement.objectives import group_advantages
from headwater.models.reinforcement.routing import (
    relative_rewards,
    routing_statistics,
    smooth_rewards,
)
from headwater.models.tuning import make_trainable, save, trainable_weights
from headwater.settings.training import TrainingSettings
from headwater.storage.cache import Cache
from support import DEVICE, tiny_model

IDS = torch.tensor([[5, 6, 7, 8]])


def mixture(count, architecture="llama"):
    model = make_trainable(tiny_model(architecture), KIND, TrainingSettings(), 0, count)
    for weight in trainable_weights(model).values():
        weight.data.normal_(0, 0.1)
    return model


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_one_expert_is_peft_s_lora(architecture):
    ours = mixture(1, architecture)
    layers = sorted({name.partition(".routed")[0] for name in trainable_weights(ours)})
    assert layers
    assert all(".mlp." in name for name in layers)
    peft_model = get_peft_model(
        tiny_model(architecture), LoraConfig(r=8, lora_alpha=16, target_modules=layers)
    )
    for name, weight in trainable_weights(peft_model).items():
        path = name.removeprefix("base_model.model.").removesuffix(".default.weight")
        weight.data = ours.get_parameter(path.replace(".lora_", ".routed.lora_"))
    torch.testing.assert_close(
        ours(IDS).logits, peft_model.eval()(IDS).logits, atol=1e-5, rtol=1e-4
    )


def test_a_mixture_is_the_sum_of_its_experts_by_their_shares():
    layer, inputs = mixture(3).model.layers[0].mlp.up_proj, torch.randn(5, 32)
    with recording_routes(layer) as routes:
        actual = layer(inputs)
    experts, shares = layer.routed, (inputs @ layer.routed.lora_router.T).softmax(-1)
    factors = zip(experts.lora_A.chunk(3), experts.lora_B.chunk(3, 1), shares.T, strict=True)
    expected = inputs @ layer.weight.T + sum(
        2 * p[:, None] * (inputs @ a.T @ b.T) for a, b, p in factors
    )
    torch.testing.assert_close([actual, *routes], [expected, shares])


@pytest.mark.parametrize("keep_adapter", [False, True])
def test_it_reloads_and_can_be_tuned_further(models, tmp_path, keep_adapter):
    files, model = locate("chat", "", models), mixture(2)
    save(model, None, files, tmp_path)
    reloaded = TrainableModel(
        CausalModel(files, DEVICE, Cache(), tmp_path), TrainingSettings(), 0, keep_adapter
    )
    limit = 1e-5 if reloaded.model.dtype == torch.float32 else 0.05
    actual = reloaded.model(IDS.to(DEVICE)).logits.float().cpu()
    torch.testing.assert_close(actual, model(IDS).logits, atol=limit, rtol=limit)
    assert {".routed." in name for name in reloaded.weights} == {keep_adapter}


def test_routing_statistics_at_their_extremes_and_against_scipy():
    extremes = [torch.full((4, 4), 0.25), torch.eye(4)[[0] * 4], torch.eye(4), torch.ones(4, 1)]
    actual = torch.stack([routing_statistics(routes[None]) for routes in extremes])
    assert actual.flatten().tolist() == pytest.approx([1, 0, 0, 1, 0, 0, 0, 0])
    shares = np.random.default_rng(0).dirichlet(np.ones(3), (2, 5))
    expected = entropy(shares, base=3, axis=-1).mean()
    assert routing_statistics(torch.tensor(shares))[0].item() == pytest.approx(expected)


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1))
def test_a_smooth_reward_is_bounded(routing_entropy, imbalance, progress):
    assert (
        -0.4 - 1e-6
        <= smooth_rewards(torch.tensor([routing_entropy, imbalance]), progress, 0.2)
        <= 0
    )


def test_the_smooth_reward_turns_from_entropy_to_balance_half_way():
    actual = [smooth_rewards(torch.eye(2), progress, 0.2).tolist() for progress in (0, 0.5, 1)]
    assert np.array(actual) == pytest.approx(
        np.array([[-0.1, 0], [-0.05, -0.2], [0, -0.4]]), abs=1e-4
    )


def test_the_relative_reward_needs_a_history_and_both_measures():
    replies, history = (
        torch.tensor([[0.4, 0.1], [0.4, 0.3], [0.6, 0.1]]),
        torch.tensor([[0.5, 0.2]]),
    )
    assert relative_rewards(replies, history, 0.25).tolist() == [0.25, 0, 0]
    assert not relative_rewards(replies, history[:0], 0.25).any()


def test_no_weight_or_the_same_routing_leaves_the_advantages_alone():
    task, routing = torch.rand(2, 4, generator=torch.manual_seed(0)), torch.rand(2, 4, 2)
    for bonus in (smooth_rewards(routing, 0.3, 0), smooth_rewards(routing[:, :1], 0.3, 0.2)):
        torch.testing.assert_close(
            group_advantages(task + bonus), group_advantages(task), atol=1e-5, rtol=0
        )
