import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from headwater.errors import InputError
from headwater.models.embedding import Embedder
from headwater.models.hub import locate
from headwater.models.reward.bradley_terry import Observations, fit, observe
from headwater.models.reward.features import NAMED
from headwater.models.reward.selection import select
from headwater.models.reward.transformer import TransformerReward
from headwater.models.serving.style import NAMES, style
from headwater.models.tuning import save, tensors_of
from headwater.models.weights import version_of_weights
from headwater.records.comparisons import comparisons
from headwater.records.examples import Origin, Reply
from headwater.settings.training import RewardModelSettings
from headwater.storage.cache import Cache
from support import DEVICE, assistant, pair, tiny_model, tiny_tokenizer, user

TEXTS = [f"Question {n} " + "here is " * (n % 9) for n in range(40)]


def as_features(table):
    """A featurizer that looks each side's reply up in a table."""
    return lambda examples: np.array(
        [[table[reply[0]["content"]] for _, reply in example.sides] for example in examples]
    )


def rated(name, good, source="thumbs"):
    return Reply(
        Origin(id=name, opening=name, source=source), [user(name)], [assistant(name)], good
    )


def test_the_fit_minimizes_the_weighted_loss_of_pairs_and_ratings_together():
    x = np.random.default_rng(0).normal([0.5, -0.2, 0.0], 1, (120, 3))
    table = {str(n): row for n, row in enumerate(x)} | {"zero": np.zeros(3)}
    pairs, good = [pair("?", str(n), "zero") for n in range(80)], x[80:, 1] > x[80:, 2] - 1
    replies = [rated(str(n), bool(verdict)) for n, verdict in enumerate(good, start=80)]

    def loss(v):
        w, threshold = v[:3], v[3]
        ratings = np.logaddexp(0, np.where(good, -1, 1) * (x[80:] @ w - threshold)).sum()
        return np.logaddexp(0, -x[:80] @ w).sum() + 2 * ratings + 1.5 * w @ w + 0.005 * threshold**2

    observed = observe(pairs, replies, as_features(table), {"thumbs": 2}, seed=0)
    assert fit(observed, np.full(3, 3.0)) == pytest.approx(minimize(loss, np.zeros(4)).x, abs=1e-4)


def test_unrated_replies_lie_between_and_a_source_without_verdicts_is_not_used():
    replies = [rated("a", False), rated("b", None), rated("c", True), rated("d", None, "log")]
    observed = observe([], replies, as_features(dict.fromkeys("abcd", (1.0,))), {}, seed=0)
    assert observed.rows[:, 0].tolist() == [-1, 1, 1, -1, -1, 1]
    assert observed.weights.tolist() == [0.5] * 6
    assert observe([], replies[3:], None, {}, seed=0) is None


@pytest.mark.parametrize(
    ("column", "groups"), [(40, set()), (45, {"style"}), (3, {"embedding"})], ids=str
)
def test_cross_validation_keeps_only_the_features_that_help(column, groups):
    random = np.random.default_rng(1)
    x = random.normal(0, 1, (150, 40 + len(NAMED)))
    x *= np.sign(2 * x[:, [column]] + random.logistic(size=(150, 1)))
    selection = select(Observations(x, np.ones(150), np.arange(150) % 5, ()))
    assert {group for group, l2 in selection.penalties.items() if l2 < 100} == groups
    assert np.abs(selection.tensors["weights"]).argmax() == column


def test_style_counts_new_repeated_and_copied_words():
    measured = style("Name a red fruit", "Name a red fruit", "A red fruit: plum plum plum plum.")
    measured = dict(zip(NAMES, measured, strict=True))
    assert measured["new_words"] == pytest.approx(np.log(2))
    assert (measured["repeated_phrases"], measured["copied_phrases"]) == pytest.approx(
        (4 / 5, 2 / 5)
    )
    assert (measured["question_covered"], measured["finished"], measured["asks"]) == (1.5, 1, 0)


def test_the_reward_model_reads_a_long_reply_to_its_end(models):
    texts = ["here is " * 400 + ending * 50 for ending in ("Gladly ", "No. ")]
    for whole in (False, True):
        embed = Embedder(locate("encoder", "", models), torch.device("cpu"), Cache(), whole=whole)
        assert np.array_equal(*embed(texts)) != whole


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
    reward.fit(comparisons(pairs, []), settings, 0, lambda *_: None, None)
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
