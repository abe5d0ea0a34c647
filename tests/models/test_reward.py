import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from headwater.cache import Cache
from headwater.errors import InputError
from headwater.models.embedding import Embedder
from headwater.models.hub import locate
from headwater.models.reward.bradley_terry import fit
from support import tiny_model, tiny_tokenizer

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
