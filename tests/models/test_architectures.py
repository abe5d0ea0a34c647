"""Today's architectures and publishers' files, at a tiny size."""

import json
from unittest.mock import patch

import numpy as np
import pytest
import torch
import transformers

from headwater.models.embedding import Embedder
from headwater.models.exporting import write_merged
from headwater.models.hub import locate
from headwater.models.merging import save_merged
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import sequences_of
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.scoring import plain_log_probs
from headwater.models.policy.trainer import Trainer
from headwater.models.reward.transformer import TransformerReward
from headwater.models.tuning import save, tensors_of
from headwater.settings.training import PolicySettings, RewardModelSettings
from headwater.storage.cache import Cache
from support import pair, tiny_model, tiny_tokenizer

CPU = torch.device("cpu")
PAIRS = [pair(f"Question {n}?", "Gladly, here.", "No. Stop asking!") for n in range(4)]
HEADS = {"num_key_value_heads": 1, "head_dim": 16}
TEXT = {"vocab_size": 320, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
TEXT |= {"num_attention_heads": 2, **HEADS}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
VISION |= {"num_attention_heads": 1, "image_size": 28, "patch_size": 14}
MIXTURES = {
    "gpt_oss": {"num_local_experts": 4},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 16},
}


def multimodal(architecture):
    config = transformers.AutoConfig.for_model(architecture, text_config=TEXT, vision_config=VISION)
    return transformers.AutoModelForImageTextToText.from_config(config)


def build(architecture):
    if architecture in MIXTURES:
        return tiny_model(architecture, num_experts_per_tok=2, **HEADS, **MIXTURES[architecture])
    if architecture == "gemma4_text":  # its later layers reuse the keys of earlier ones
        options = {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "global_head_dim": 16}
        options |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
        options |= {"vocab_size_per_layer_input": 320, "hidden_size_per_layer_input": 8}
        return tiny_model(architecture, **HEADS, **options)
    return (
        multimodal(architecture)
        if architecture.endswith(("l3", "a3"))
        else tiny_model(architecture, **HEADS)
    )


def saved(model, folder):
    model.save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return locate(".", "policy.model", folder)


def fitted(files, pairs=PAIRS, **settings):
    policy = PolicySettings(epochs=3, learning_rate=0.01, **settings)
    trainer = Trainer(files, CPU, Cache(), policy, 0)
    trainer.fit_pairs(trainer.renderer().take(pairs, None)[0], "")
    return trainer


@pytest.mark.parametrize("layers", [None, 1])
@pytest.mark.parametrize(
    "architecture", ["qwen3", "phi3", "mistral3", "gemma3", "gemma4_text", *MIXTURES]
)
def test_it_trains_samples_and_exports(architecture, layers, tmp_path):
    files = saved(build(architecture), tmp_path / "base")
    trainer = fitted(files, layers=layers)
    assert trainer.losses[-1] < trainer.losses[0]
    assert not any("vision" in name for name in tensors_of(trainer.tuned))
    assert any("experts" in name for name in tensors_of(trainer.tuned)) == (
        architecture in MIXTURES
    )

    save(trainer.tuned, trainer.tokenizer, files, tmp_path / "adapter")
    policy = CausalModel(files, CPU, Cache(), tmp_path / "adapter")
    assert len(policy.sample([Request((3, 4), 0)], Sampling(2), "")) == 1
    (tmp_path / "export").mkdir()
    write_merged(policy, tmp_path / "export")
    exported = CausalModel(locate("export", "", tmp_path), CPU, Cache()).model
    sequences = sequences_of(trainer.consumed)
    with torch.no_grad():
        expected = plain_log_probs(trainer.model, sequences)
        torch.testing.assert_close(plain_log_probs(exported, sequences), expected)
        torch.testing.assert_close(trainer.scorer(sequences), expected)


def test_shards_of_a_mixture_of_experts_add_up(tmp_path):
    files = saved(build("qwen3_moe"), tmp_path / "base")
    shards = [fitted(files, half) for half in (PAIRS[:2], PAIRS[2:])]

    def update(folder):
        weights = (
            CausalModel(files, CPU, Cache(), checkpoint).model.model.layers[0].mlp.experts.down_proj
            for checkpoint in (folder, None)
        )
        return next(weights) - next(weights)

    for name, shard in zip(("one", "two", "both"), [*shards, shards[0]], strict=True):
        save(shard.tuned, shard.tokenizer, files, tmp_path / name)
    save_merged([tensors_of(shard.tuned) for shard in shards], "sum", tmp_path / "both")
    total = update(tmp_path / "one") + update(tmp_path / "two")
    assert total.abs().max() > 1e-3
    torch.testing.assert_close(update(tmp_path / "both"), total)


@pytest.mark.parametrize("architecture", ["qwen3", "gemma3"])
def test_a_decoder_is_a_reward_model_that_sees_where_the_reply_starts(architecture, tmp_path):
    files, settings = saved(build(architecture), tmp_path), RewardModelSettings(kind="transformer")
    reward = TransformerReward.untrained(files, CPU, settings, seed=0)
    assert np.isfinite(reward.fit(PAIRS, settings, 0, lambda *_: None, None)).all()
    [tokens, _] = reward._encode(pair("Is it red", "No", "Yes").sides)
    assert reward.tokenizer.decode(tokens) == "Is it red\n\nNo"


@pytest.mark.parametrize(("mode", "row"), [("cls_token", 0), ("lasttoken", -1)])
def test_an_encoder_pools_as_its_files_say(mode, row, tmp_path):
    files = saved(model := tiny_model("bert", "AutoModel"), tmp_path)
    (tmp_path / "1_Pooling").mkdir()
    config = {"pooling_mode_mean_tokens": False, f"pooling_mode_{mode}": True}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(config))
    state = model(torch.tensor([tiny_tokenizer().encode("Is it red")])).last_hidden_state[0, row]
    expected = (state / state.norm()).detach().numpy()
    assert Embedder(files, CPU, Cache())(["Is it red"])[0] == pytest.approx(expected, abs=1e-5)


def test_a_second_copy_of_the_weights_is_not_downloaded(tmp_path):
    from huggingface_hub.utils import filter_repo_objects

    saved(tiny_model(), tmp_path)
    with (
        patch("huggingface_hub.hf_hub_download", return_value="snapshots/1a2b/config.json"),
        patch("huggingface_hub.snapshot_download", return_value=tmp_path) as download,
    ):
        locate("owner/model", "", tmp_path)
    assert download.call_args.kwargs["revision"] == "1a2b"
    patterns = {
        key: download.call_args.kwargs[key] for key in ("allow_patterns", "ignore_patterns")
    }
    published = ["consolidated.safetensors", "model-00001-of-00002.safetensors", "original/a.json"]
    assert list(filter_repo_objects(published, **patterns)) == published[1:2]
