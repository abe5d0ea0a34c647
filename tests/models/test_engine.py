import math
from functools import partial
from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from headwater.errors import HeadwaterError
from headwater.models.embedding import Embedder
from headwater.models.hub import locate
from headwater.models.linear import accelerate
from headwater.models.policy.causal_model import KIND, CausalModel
from headwater.models.policy.packing import Pack, distinct_tokens, sequences_of
from headwater.models.policy.rendering import TokenizedSequence
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.scoring import Scorer
from headwater.models.policy.trainer import Trainer
from headwater.models.training import Batch, learning_rate_at, train
from headwater.models.tuning import make_trainable, unwrapped
from headwater.settings.training import PolicySettings
from headwater.storage.cache import Cache
from headwater.storage.intermediates import Intermediates
from support import ARCHITECTURES, DEVICE, pair, renderer_for, tiny_model, tiny_tokenizer

RANKED = ["Gladly, here is one.", "Gladly, here", "Stop asking", "No."]
PAIRS = [pair("Question one?", *two) for two in combinations(RANKED, 2)]
PAIRS += [pair("And a rather longer question two?", "Two", "Stop asking me about two!")]
PAIRS += [pair(str(n), "Gladly.", "Gladly not.") for n in range(5)]


@pytest.fixture(scope="module")
def examples():
    return renderer_for(tiny_tokenizer(), 512).take(PAIRS, None)[0]


def oracle(model, sequences):
    """Each reply's log-probability, from transformers' own loss."""
    sums = []
    for sequence in sequences:
        tokens, scored = (torch.tensor([field], device=model.device) for field in sequence)
        sums.append(-model(tokens, labels=tokens.where(scored, -100)).loss * scored.sum())
    return torch.stack(sums)


def gradients(model, scores):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.autograd.grad(scores @ torch.linspace(-1, 1, len(scores)).to(scores), weights)


@pytest.mark.parametrize(
    "tuning", [{}, {"weights": "all"}, {"layers": 1}, {"weights": "all", "layers": 1}]
)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_scores_and_gradients_equal_the_plain_path_s(architecture, tuning, examples, monkeypatch):
    def tuned(faster):
        options, _ = ARCHITECTURES[architecture]
        model = tiny_model(**options)
        with monkeypatch.context() as patched:
            if not faster:
                patched.setattr("headwater.models.tuning.fuse", lambda _: None)
            model = unwrapped(make_trainable(model, KIND, PolicySettings(**tuning), seed=0))
        torch.manual_seed(1)
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=0.1)
        if faster:
            accelerate(model)
        return model.to(DEVICE)

    sequences, model, plain = sequences_of(examples), tuned(faster=True), tuned(faster=False)
    scorer = Scorer(model, frozen_layers=tuning.get("layers", 0))
    assert scorer.is_fast(sequences) == ARCHITECTURES[architecture][1]
    assert scorer.frozen_layers == tuning.get("layers", 0) or not scorer.packs
    actual = scorer(sequences, scorer.lower_states)
    expected = oracle(plain, sequences)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(
        gradients(model, actual), gradients(plain, expected), atol=1e-3, rtol=1e-3
    )


def test_the_running_softmax_spans_a_large_vocabulary():
    model, sequences = (
        tiny_model(vocab_size=5000),
        [TokenizedSequence((3, 4999, 7, 2500), (False, True, True, True))],
    )
    actual, expected = Scorer(model)(sequences), oracle(model, sequences)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        gradients(model, actual), gradients(model, expected), atol=1e-4, rtol=1e-4
    )


def test_a_fallback_is_announced(examples, caplog):
    Scorer(tiny_model("bloom"))
    Scorer(tiny_model("mistral", sliding_window=20))(sequences_of(examples))
    assert ["plain path" in message for message in caplog.messages] == [True, True]


@given(st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=6), min_size=1, max_size=8))
def test_a_pack_holds_each_prefix_once_and_a_row_sees_exactly_its_prefix(texts):
    sequences = [
        TokenizedSequence(tuple(text), (False, *[True] * (len(text) - 1))) for text in texts
    ]
    pack = Pack(sequences)
    prefixes = {tuple(text[:end]) for text in texts for end in range(1, len(text))}
    assert len(pack.tokens) == distinct_tokens(sequences) == len(prefixes)
    inputs = pack.inputs(torch.device("cpu"))
    size = inputs["input_ids"].shape[1]
    # With equal keys and one-hot values, a row's output is nonzero at the rows that it sees.
    equal, one_hot = torch.zeros(1, 1, size, size), torch.eye(size)[None, None]
    visible = (
        inputs["attention"].attend(None, equal, equal, one_hot, None)[0, 0, : len(prefixes)] > 0
    )
    assert {tuple(inputs["input_ids"][0][row].tolist()) for row in visible} == prefixes
    assert (visible.sum(1) - 1).tolist() == pack.positions


@pytest.fixture
def trainer(models):
    def create(cache=None, report=lambda *_: None, intermediates=None, **settings):
        policy = PolicySettings(**{"epochs": 3, "batch_size": 2, "learning_rate": 0.01} | settings)
        return Trainer(
            locate("chat", "", models), DEVICE, cache or Cache(), policy, 0, report, intermediates
        )

    return create


@pytest.mark.parametrize("settings", [{}, {"layers": 1}, {"weights": "all", "learning_rate": 1e-3}])
def test_training_starts_at_ln_2_learns_and_ignores_order_and_caches(trainer, examples, settings):
    cold, cache = trainer(**settings), Cache()
    cold.fit_pairs(examples, "")
    assert cold.losses[0] == pytest.approx(math.log(2), abs=1e-5 if DEVICE.type == "cpu" else 2e-2)
    assert cold.losses[-1] < 0.5
    trainer(cache, **settings).log_probs(examples[1:], "")
    (warm := trainer(cache, **settings)).fit_pairs(examples[::-1], "")
    assert warm.version == cold.version or DEVICE.type == "cuda"


@pytest.mark.parametrize("settings", [{}, {"layers": 1}, {"weights": "all", "learning_rate": 1e-3}])
def test_bfloat16_takes_the_fast_path_and_follows_float32(trainer, examples, settings):
    exact, rounded = (trainer(precision=name, **settings) for name in ("float32", "bfloat16"))
    for model in (exact, rounded):
        model.fit_pairs(examples, "")
    assert (rounded.scorer.packs, rounded.scorer.frozen_layers) == (True, settings.get("layers", 0))
    assert rounded.losses != exact.losses
    assert rounded.losses == pytest.approx(exact.losses, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("size", ["135M", "360M"])
def test_a_pretrained_model_takes_the_fast_paths_in_bfloat16(tmp_path, size):
    files = locate(f"HuggingFaceTB/SmolLM2-{size}-Instruct", "", tmp_path, download=True)
    model = Trainer(files, DEVICE, Cache(), PolicySettings(precision="bfloat16"), 0)
    assert (model.scorer.packs, model.sampler._fast) == (True, True)


def test_cached_results_need_no_model(models, examples, trainer, monkeypatch):
    cache, files = Cache(), locate("chat", "", models)
    scores = CausalModel(files, DEVICE, cache).log_probs(examples, "")
    again = CausalModel(files, DEVICE, cache)
    again.model = None
    assert torch.equal(again.log_probs(examples[::-1], ""), scores.flip(0))

    trainer(cache := Cache(), layers=1).fit_pairs(examples, "")
    retrain = trainer(cache, layers=1, learning_rate=0.02)
    retrain.scorer.lower_states = lambda _: pytest.fail("the frozen layers ran again")
    retrain.fit_pairs(examples, "")


def test_another_torch_misses_the_cache_and_still_finds_a_stored_phase(
    trainer, examples, tmp_path, monkeypatch
):
    cache = Cache()

    def values_computed():
        before, model = cache.misses, trainer(cache, layers=1)
        model.log_probs(examples[:1], "")  # a score, and the frozen layer's output
        model.sample([Request((3, 4), 0)], Sampling(1), "")
        Embedder(model.files, DEVICE, cache)(["text"])
        return cache.misses - before

    trainer(intermediates=Intermediates(tmp_path)).fit_pairs(examples, "")
    assert [values_computed(), values_computed()] == [4, 0]
    for module in ("loading", "embedding"):
        monkeypatch.setattr(f"headwater.models.{module}.LIBRARY_VERSIONS", [["0", "1"]])
    assert values_computed() == 4
    trainer(intermediates=Intermediates(tmp_path)).fit_pairs(examples, "")
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.skipif(DEVICE.type != "cpu", reason="only a CPU promises the same bits")
@pytest.mark.parametrize(("architecture", "weights"), [("llama", "lora"), ("gpt2", "all")])
def test_the_number_of_threads_changes_no_bit(architecture, weights, tmp_path, request):
    """PyTorch divides only large tensors among threads, so the replies are long."""
    tiny_model(architecture, hidden_size=128).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    replies = [" ".join(map(str, range(start, start + 40))) for start in (0, 20, 40, 60)]
    pairs = [pair("Count.", *two) for two in combinations(replies, 2)]
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))

    def trained_on(threads):
        torch.set_num_threads(threads)
        settings = PolicySettings(weights=weights, epochs=2)
        trainer = Trainer(locate(".", "", tmp_path), DEVICE, Cache(), settings, 0)
        trainer.fit_pairs(trainer.renderer().take(pairs, None)[0], "")
        return trainer.version

    assert trained_on(1) == trained_on(2) == trained_on(3)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("killed_at", [2, 14])
def test_a_killed_run_resumes_to_the_same_weights(trainer, examples, tmp_path, killed_at):
    def two_phases(model):
        model.fit_pairs(examples, "")
        model.fit_pairs(examples[:8], "")
        return model

    def kill(_, step):
        if step == killed_at:
            raise KeyboardInterrupt

    whole = two_phases(trainer())
    with pytest.raises(KeyboardInterrupt):
        two_phases(
            trainer(report=kill, intermediates=Intermediates(tmp_path), checkpoint_seconds=0)
        )
    resumed, steps = trainer(intermediates=Intermediates(tmp_path)), []
    original = resumed.live_log_probs
    resumed.live_log_probs = lambda groups: steps.append(1) or original(groups)
    assert two_phases(resumed).losses == pytest.approx(
        whole.losses, abs=0.0 if DEVICE.type == "cpu" else 0.02
    )
    assert resumed.version == whole.version or DEVICE.type == "cuda"
    assert len(steps) == len(whole.losses) - killed_at


@pytest.mark.parametrize("schedule", ["linear", "cosine", "constant"])
def test_schedules_equal_transformers(schedule):
    from transformers import get_scheduler

    optimizer = torch.optim.SGD([torch.zeros(1)], 0.5)
    scheduler = get_scheduler(schedule, optimizer, 0, 10).lr_lambdas[0]
    settings = PolicySettings(learning_rate=0.5, schedule=schedule)
    assert [learning_rate_at(n, 10, settings) for n in range(10)] == pytest.approx(
        [0.5 * scheduler(n) for n in range(10)]
    )
    warming = [
        learning_rate_at(n, 10, PolicySettings(learning_rate=3, warmup=0.2)) for n in range(4)
    ]
    assert warming == pytest.approx([1, 2, 3, 3 * 7 / 8])


def test_a_non_finite_loss_stops_training_and_names_the_rows():
    model = torch.nn.Linear(1, 1)
    batches = [
        Batch(lambda x=x: iter([model(torch.tensor([x]))]), [name], 1)
        for name, x in {"fine": 1.0, "culprit": math.inf}.items()
    ]
    with pytest.raises(HeadwaterError, match="step 2, on the rows culprit"):
        train(model, batches, PolicySettings(learning_rate=0.1), lambda *_: None)
