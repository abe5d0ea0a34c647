import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from headwater.errors import InputError
from headwater.models.embedding import Embedder
from headwater.models.hub import locate
from headwater.models.reward.bradley_terry import fit
from headwater.models.reward.transformer import TransformerReward
from headwater.models.tuning import save, tensors_of
from headwater.models.weights import version_of_weights
from headwater.settings.training import RewardModelSettings
from headwater.storage.cache import Cache
from support import DEVICE, pair, tiny_model, tiny_tokenizer

TEXTS = [f"Question {n} " + "here is " * (n % 9) for n in range(40)]


def test_the_fit_minimizes_the_penalized_bradley_terry_loss():
    x = np.random.default_rng(0).normal([0.5, -0.2, 0.0], 1, (80, 3))
    best = minimize(lambda w: np.logaddexp(0, -x @ w).sum() + 3.0 / 2 * w @ w, np.zeros(3))
    assert fit(x, l2=3.0)["weights"] == pytest.approx(best.x, abs=1e-4)


def test_an_embedding_is_the_mean_state_and_depends_on_its_text_alone(models, tmp_path):
    def embed(texts, cache):
        return Embedder(
            locate("encoder", "", models), torch.device("cpu"), Cache(tmp_path / cache)
        )(texts)

    together = embed(TEXTS, "all")
    assert np.array_equal(embed(TEXTS[::-7], "some"), together[::-7])
    tokens = torch.tensor([tiny_tokenizer()(TEXTS[5]).input_ids])
    mean = tiny_model("bert", "AutoModel")(tokens).last_hidden_state[0].mean(0).detach()
    assert together[5] == pytest.approx((mean / mean.norm()).numpy(), abs=1e-5)


def test_pickled_weights_are_never_loaded(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(InputError, match="does not load pickled weights"):
        locate(".", "policy.model", tmp_path)


@pytest.mark.parametrize("weights", ["lora", "all"])
@pytest.mark.parametrize("base", ["encoder", "chat"])
def test_a_tuned_reward_model_learns_and_reloads(models, tmp_path, base, weights):
    files, pairs = locate(base, "", models), [pair(text, "Gladly", "No.") for text in TEXTS]
    settings = RewardModelSettings(
        kind="transformer", weights=weights, learning_rate=0.003, epochs=2
    )
    reward = TransformerReward.untrained(files, DEVICE, settings, seed=0)
    reward.fit(pairs, settings, 0, lambda *_: None, None)
    chosen, rejected = scores = reward(pairs[0].sides)
    assert chosen > rejected
    save(reward.model, reward.tokenizer, files, tmp_path)
    reloaded = TransformerReward.load(files, tmp_path, DEVICE, settings.max_length)
    assert version_of_weights(tensors_of(reloaded.model)) == version_of_weights(
        tensors_of(reward.model)
    )
    assert reloaded(pairs[0].sides) == pytest.approx(
        scores, abs=1e-5 if DEVICE.type == "cpu" else 0.05
    )
