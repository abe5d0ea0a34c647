"""Time one epoch of DPO beside TRL: the same model, pairs, adapter and pairs per step.

    python benchmarks/dpo_speed.py path/to/hh-helpful-base/test.jsonl.gz

Each time covers reference scores and training from cold caches, and leaves out loading the model.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch
from datasets import Dataset, disable_progress_bars
from pairs import read_pairs
from transformers import PrinterCallback
from trl import DPOConfig, DPOTrainer

from headwater.cache import Cache
from headwater.models.hub import ModelFiles, locate
from headwater.models.loading import load_tokenizer
from headwater.models.policy.adapter import attach
from headwater.models.policy.dpo import train_dpo
from headwater.models.policy.language_model import LanguageModel
from headwater.models.policy.rendering import Example
from headwater.settings.schema import Policy

SETTINGS = Policy()
CPU = torch.device("cpu")


def headwater(base: LanguageModel, examples: list[Example]) -> float:
    _ = base.scorer, base.files.identity(base._cache)
    started = time.perf_counter()
    train_dpo(base, examples, SETTINGS, seed=0, report=lambda *_: None)
    return time.perf_counter() - started


def trl(
    base: LanguageModel, examples: list[Example], batch: int, precompute: bool, folder: str
) -> float:
    config = DPOConfig(
        folder,
        per_device_train_batch_size=batch,
        gradient_accumulation_steps=SETTINGS.batch_size // batch,
        precompute_ref_log_probs=precompute,
        num_train_epochs=1,
        learning_rate=SETTINGS.learning_rate,
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    pairs = [example.pair for example in examples]
    rows = Dataset.from_list(
        [{"prompt": p.prompt, "chosen": p.chosen, "rejected": p.rejected} for p in pairs]
    )
    model, tokenizer = attach(base.load(), SETTINGS.rank, seed=0), load_tokenizer(base.files)
    started = time.perf_counter()  # the trainer precomputes while it is being built
    trainer = DPOTrainer(model, args=config, train_dataset=rows, processing_class=tokenizer)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return time.perf_counter() - started


def run(name: str, files: ModelFiles, path: Path, count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        base = LanguageModel(files, CPU, Cache(Path(folder, "cache.db")))
        examples, _ = base.renderer(SETTINGS.max_length).take(read_pairs(path), count)
        if name == "Headwater":
            return headwater(base, examples)
        return trl(base, examples, *PEERS[name], folder)


PEERS = {
    "TRL, batch 4": (4, False),
    "TRL, batch 1": (1, False),
    "TRL, batch 1, precomputed": (1, True),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--pairs", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    disable_progress_bars()
    files = locate(SETTINGS.model, "policy.model", Path.cwd(), download=True)
    times: dict[str, list[float]] = {name: [] for name in ["Headwater", *PEERS]}
    for _ in range(arguments.repeats):
        for name, seconds in times.items():
            seconds.append(run(name, files, arguments.file, arguments.pairs))
    ours = statistics.median(times["Headwater"])
    for name, seconds in times.items():
        median = statistics.median(seconds)
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"{name:<26} {median:6.1f} s ({spread})  {median / ours:.2f}x")
