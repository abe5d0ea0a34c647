"""Time one epoch of DPO beside TRL: the same model, pairs, order, adapter and optimizer.

    python benchmarks/dpo_speed.py path/to/hh-helpful-base/test.jsonl.gz --pairs 32
    python benchmarks/dpo_speed.py path/to/qa-feedback/dev_feedback.json.gz --pairs 24 --step 6

Each implementation runs in a process of its own, and loading the model is not timed. A first run
includes the reference scores, and a retrain has them already. Both sides use the number type that
Headwater chooses for this machine, unless --precision names one. Each step's loss is printed.
"""

import argparse
import gc
import json
import resource
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import torch
from pairs import read_pairs

from headwater.hashing import digest
from headwater.models.hub import locate
from headwater.models.linear import linear
from headwater.models.loading import choose_device, load_tokenizer
from headwater.models.policy.packing import Pack, examples_of, prefix_groups, sequences_of
from headwater.models.policy.trainer import Trainer
from headwater.settings.training import PolicySettings
from headwater.storage.cache import Cache

LEARNING_RATE = 2e-4


def prepare() -> tuple[Trainer, list]:
    options = {"batch_size": arguments.step, "precision": arguments.precision}
    settings = PolicySettings(learning_rate=LEARNING_RATE, max_length=1024, **options)
    files = locate(settings.model, "policy.model", Path.cwd(), download=True)
    trainer = Trainer(files, choose_device("auto"), Cache(), settings, seed=0)
    pairs = sorted(read_pairs(arguments.file), key=lambda pair: digest(pair.prompt))
    return trainer, trainer.renderer(settings.max_length).take(pairs, arguments.pairs)[0]


def headwater() -> dict[str, float]:
    trainer, examples = prepare()
    _ = trainer.model, trainer.files.identity(trainer.cache)
    started = time.perf_counter()
    trainer.log_probs(examples, "Reference")
    scored = time.perf_counter()
    trainer.fit_pairs(examples, "Training")
    done = time.perf_counter()
    # Three products with each frozen matrix: the reference's, and the policy's there and back.
    head = trainer.model.get_output_embeddings().weight.numel()
    body = sum(w.numel() for w in trainer.model.parameters() if not w.requires_grad) - head
    work = 0
    for sequences in map(sequences_of, prefix_groups(examples)):
        pack = Pack(sequences)
        predicting = {row for sequence in sequences for row, _ in pack.predictions(sequence)}
        work += 3 * 2 * (len(pack.tokens) * body + len(predicting) * head)
    times = {"first": done - started, "retrain": done - scored}
    return times | {"flops": work / (done - started), "losses": trainer.losses}


def trl(batch: int, precompute: bool, liger: bool = False) -> dict[str, float]:
    from datasets import Dataset, disable_progress_bars
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM
    from trl import DPOConfig, DPOTrainer

    disable_progress_bars()
    ours, examples = prepare()
    pairs = [example.raw for step in ours.steps(examples) for example in examples_of(step)]
    rank, start = ours.settings.rank, dict(ours.tuned.named_parameters())
    rows = [{"prompt": p.prompt, "chosen": p.chosen, "rejected": p.rejected} for p in pairs]
    base = AutoModelForCausalLM.from_pretrained(ours.files.folder, dtype=ours.dtype)
    model = get_peft_model(
        base, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    )
    model.load_state_dict({n: weight for n, weight in start.items() if "lora_" in n}, strict=False)
    tokenizer, on_cpu, dtype = load_tokenizer(ours.files), ours.device.type == "cpu", ours.dtype
    del ours, start
    gc.collect()
    with tempfile.TemporaryDirectory() as folder:
        config = DPOConfig(
            folder,
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=arguments.step // batch,
            precompute_ref_log_probs=precompute,
            num_train_epochs=1,
            gradient_checkpointing=False,
            learning_rate=LEARNING_RATE,
            train_sampling_strategy="sequential",
            logging_steps=1,
            use_liger_kernel=liger,
            use_cpu=on_cpu,
            bf16=dtype == torch.bfloat16,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        started = time.perf_counter()
        trainer = DPOTrainer(
            model, args=config, train_dataset=Dataset.from_list(rows), processing_class=tokenizer
        )
        scored = time.perf_counter()  # it precomputes while it is being built
        trainer.train()
    done = time.perf_counter()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return {"first": done - started, "losses": losses} | (
        {"retrain": done - scored} if precompute else {}
    )


def peak_flops() -> float:
    matrix = torch.randn(2048, 2048).to(prepare()[0].dtype)
    times = []
    for product in [linear, torch.mm] * 5:
        started = time.perf_counter()
        product(matrix, matrix)
        times.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(times)


def in_a_process(name: str) -> dict[str, float]:
    process = subprocess.run(
        [sys.executable, *sys.argv, "--only", name], capture_output=True, text=True, check=True
    )
    return json.loads(process.stdout.splitlines()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--pairs", type=int, default=16)
    parser.add_argument("--step", type=int, default=4, help="pairs per optimizer step")
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16"], default="auto")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    implementations = {
        "Headwater": headwater,
        "TRL, batch 1": lambda: trl(1, False),
        "TRL, batch 1, precomputed": lambda: trl(1, True),
        "TRL, batch 2": lambda: trl(2, False),  # a whole step at once can take over 20 GB
    }
    if torch.cuda.is_available() and find_spec("liger_kernel"):
        implementations["TRL, Liger"] = lambda: trl(arguments.step, False, liger=True)
    if arguments.only:
        result = implementations[arguments.only]()
        print(json.dumps(result | {"memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
        sys.exit()
    peak, results = peak_flops(), {name: in_a_process(name) for name in implementations}
    ours = results["Headwater"]
    for name, result in results.items():
        times = (
            f"{k} {result[k]:6.1f} s ({result[k] / ours[k]:.1f}x)"
            for k in ("first", "retrain")
            if k in result
        )
        print(f"{name:<26} {result['memory'] / 2**20:4.1f} GB  {'  '.join(times)}")
        print(" " * 26, "losses", *(f"{loss:.4f}" for loss in result["losses"]))
    print(f"Headwater ran at {ours['flops'] / peak:.0%} of the peak, {peak / 1e9:.0f} GFLOP/s")
