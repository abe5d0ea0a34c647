"""However a step is divided, recomputed or retried, its gradients are the same."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from chat_templates import tokenizer_with
from headwater.models import memory
from headwater.models.hub import locate
from headwater.models.policy import budget
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.packing import prefix_groups
from headwater.models.policy.sampling import Request, Sampling
from headwater.models.policy.scoring import Scorer
from headwater.models.policy.trainer import Trainer
from headwater.models.tuning import save
from headwater.settings.training import PolicySettings
from headwater.storage.cache import Cache
from support import ROOT, assistant, pair, tiny_model, tiny_tokenizer, user

CPU = torch.device("cpu")
PAIRS = [pair("One prompt?", f"Gladly, here is {n} " * 3, f"No. {n}" * 4) for n in range(8)]


def trained(files, pairs=PAIRS, **settings):
    policy = PolicySettings(epochs=2, learning_rate=0.01, **settings)
    trainer = Trainer(files, CPU, Cache(), policy, 0)
    trainer.fit_pairs(trainer.renderer().take(pairs, None)[0], "")
    return trainer


def gradients(trainer):
    examples = trainer.renderer().take(PAIRS, None)[0]
    trainer.tuned.zero_grad()
    passes = 0
    for _, scores in trainer.score_groups(prefix_groups(examples)):
        (scores @ torch.tensor([1.0, -1.0])).sigmoid().sum().backward()
        passes += 1
    return passes, [w.grad.clone() for w in trainer.tuned.parameters() if w.requires_grad]


@pytest.fixture(autouse=True)
def _no_shortage(monkeypatch):
    monkeypatch.setattr(memory, "shortages", 0)


@pytest.fixture
def files(models):
    return locate("chat", "", models)


def test_pairs_that_share_a_prompt_are_split_with_the_same_gradients(files, monkeypatch):
    trainer = trained(files)
    whole = gradients(trainer)
    monkeypatch.setattr(budget, "MAX_ROWS", 100)
    monkeypatch.setitem(budget._FAST_ROWS, "cpu", 100)
    split = gradients(trainer)
    assert whole[0] == 1 < split[0]
    torch.testing.assert_close(split[1], whole[1], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"layers": 1}, {"weights": "all"}])
def test_a_small_device_checkpoints_and_no_bit_changes(files, monkeypatch, settings):
    def kept(trainer):
        groups = prefix_groups(trainer.renderer().take(PAIRS, None)[0])
        return memory.saved_bytes(lambda: trainer.live_log_probs(groups))

    roomy = trained(files, **settings)
    monkeypatch.setattr(memory, "total_bytes", lambda _: 0)
    tight = trained(files, **settings)
    assert tight.version == roomy.version
    assert kept(tight) < kept(roomy) / 2


def limit_rows(monkeypatch, rows):
    read = Scorer._read

    def limited(self, pack, *arguments, **options):
        if len(pack.tokens) > rows:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return read(self, pack, *arguments, **options)

    monkeypatch.setattr(Scorer, "_read", limited)


def test_running_out_of_memory_retries_in_smaller_passes(files, monkeypatch, caplog):
    expected = trained(files).losses
    limit_rows(monkeypatch, 150)
    assert trained(files).losses == pytest.approx(expected, abs=1e-4)
    assert "smaller passes" in caplog.text
    limit_rows(monkeypatch, 45)  # too few for any pair
    with pytest.raises(torch.OutOfMemoryError):
        trained(files)


def test_sampling_halves_a_batch_that_does_not_fit(files):
    requests = [Request((3, 4, n), 0) for n in range(5, 10)]
    expected = CausalModel(files, CPU, Cache()).sample(requests, Sampling(4), "")
    model = CausalModel(files, CPU, Cache())
    stream = model.sampler.stream

    def limited(batch, sampling):
        if len(batch) > 2:
            raise RuntimeError("MPS backend out of memory")
        return stream(batch, sampling)

    model.sampler.stream = limited
    assert model.sample(requests, Sampling(4), "") == expected


def test_four_bit_weights_train_and_are_judged_as_they_were_trained(tmp_path):
    tiny_model(hidden_size=64).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    files = locate(".", "", tmp_path, four_bit=True)
    trainer = trained(files, load_in_4bit=True, batch_size=1)
    weight = trainer.model.model.layers[0].mlp.up_proj.base_layer.weight
    assert weight.nbytes == 64 * 64 // 2
    assert trainer.losses[-1] < trainer.losses[0]
    save(trainer.tuned, trainer.tokenizer, files, tmp_path / "adapter")
    examples = trainer.renderer().take(PAIRS, None)[0]

    def scores(base):
        return CausalModel(base, CPU, trainer.cache, tmp_path / "adapter").log_probs(examples, "")

    live = trainer.live_log_probs(prefix_groups(examples)).flatten().sort().values
    torch.testing.assert_close(scores(files).flatten().sort().values, live, atol=1e-3, rtol=0)
    assert not torch.allclose(scores(replace(files, four_bit=False)), scores(files), atol=0.05)


def test_importing_bitsandbytes_fetches_no_kernel():
    script = (
        "import kernels, sys; kernels.get_kernel = lambda *_, **__: sys.exit('it fetched')\n"
        "from headwater.models.serving.pretrained import import_bitsandbytes\n"
        "import_bitsandbytes(); assert sys.modules['kernels'] is kernels"
    )
    subprocess.run([sys.executable, "-P", "-c", script], check=True)


@pytest.mark.parametrize(("gib", "spreads"), [(1, False), (1e-5, True)])
def test_a_model_too_large_for_one_gpu_is_spread_over_all(files, monkeypatch, gib, spreads):
    from types import SimpleNamespace

    from headwater.models.serving.pretrained import load_weights

    gpu, asked = SimpleNamespace(total_memory=gib * 2**30), {}
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(
        "transformers.AutoModelForCausalLM.from_pretrained",
        lambda _, **options: asked.update(options) or torch.nn.Identity(),
    )
    load_weights("AutoModelForCausalLM", files.folder, torch.device("cuda"), torch.bfloat16)
    assert (asked["device_map"] == "balanced") == spreads
    assert set(asked.get("max_memory", [0, 1])) == {0, 1}  # and nothing on the CPU or the disk


def test_a_side_of_several_sequences_scores_the_sum_of_its_turns(tmp_path):
    tokenizer = tokenizer_with("qwen3")
    tokenizer.save_pretrained(tmp_path)
    (model := tiny_model(vocab_size=len(tokenizer))).save_pretrained(tmp_path)
    turns = [assistant("One"), user("More"), assistant("Two")]
    policy = CausalModel(locate(".", "", tmp_path), CPU, Cache())
    example = policy.renderer().render(replace(pair("Hi", "", "No"), chosen=turns))
    expected = 0.0
    for end in (0, 2):
        chat, options = [user("Hi"), *turns[:end]], {"return_dict": False, "enable_thinking": False}
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, **options)
        whole = torch.tensor([tokenizer.apply_chat_template([*chat, turns[end]], **options)])
        labels = whole.where(torch.arange(whole.shape[1]) >= len(prompt), -100)
        expected -= model(whole, labels=labels).loss.item() * (whole.shape[1] - len(prompt))
    assert policy.log_probs([example], "")[0, 0] == pytest.approx(expected, abs=1e-3)
    assert policy.live_log_probs([[example]])[0, 0].item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_llama_8b_s_shapes_fit_in_24_gib():
    printed = subprocess.check_output([sys.executable, ROOT / "benchmarks/memory.py"], text=True)
    peaks = [float(line.split()[-2]) for line in printed.splitlines()]
    assert 15 < min(peaks) <= max(peaks) < 24
