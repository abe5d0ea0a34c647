"""Train TRL's DPOTrainer at its defaults on a project's train split, and score it as the gate does.

    python benchmarks/trl_defaults.py FOLDER    # a project that benchmarks/feedback.py has run

TRL gets the cleaned rows of the first fold. Only settings that leave its gradients as they are
differ from its defaults, so that it finishes on a CPU: its batch of 8 is accumulated one by one,
the reference is scored once, and layers are not recomputed.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import torch
from datasets import Dataset
from feedback import shown
from trl import DPOConfig, DPOTrainer

from headwater.assets.steps.policy import Policy
from headwater.models.hub import locate
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.judging import judge_policies
from headwater.orchestration import Project
from headwater.records.examples import ranked_pairs
from headwater.settings.table import SMALL_CHAT_MODEL
from headwater.stats.intervals import accuracy, accuracy_gain
from headwater.storage.cache import Cache

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    project = Project(parser.parse_args().folder)
    project.run("relabelled")
    rows = project._context().rows("relabelled")
    train, test = (ranked_pairs(rows, split, 0) for split in ("train", "test"))
    base = locate(SMALL_CHAT_MODEL, "the model", project.folder, download=True)
    data = [{"prompt": p.prompt, "chosen": p.chosen, "rejected": p.rejected} for p in train]
    with tempfile.TemporaryDirectory() as folder:
        config = DPOConfig(
            folder,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=DPOConfig.per_device_train_batch_size,
            precompute_ref_log_probs=True,
            gradient_checkpointing=False,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            report_to=[],
        )
        started = time.monotonic()
        trainer = DPOTrainer(str(base.folder), args=config, train_dataset=Dataset.from_list(data))
        trainer.train()
        print(f"TRL trained for {time.monotonic() - started:.0f} s")
        trainer.save_model(folder)
        policy = CausalModel(base, torch.device("cpu"), Cache(), Path(folder))
        test, margins = judge_policies({"candidate": policy}, test, None)
    ours = pl.read_parquet(project.folder / "scores-0.parquet").filter(model="policy")
    by_id = dict(ours.select("id", "candidate").iter_rows())
    headwater = np.array([by_id[pair.origin.id] for pair in test])
    clusters = np.unique([pair.origin.opening for pair in test], return_inverse=True)[1]
    trl = np.where(abs(margins["candidate"]) < Policy.tie, 0, margins["candidate"])
    for name, values in {"base": margins["base"], "TRL": trl, "Headwater": headwater}.items():
        print(f"{name:<10} {shown(accuracy(values, clusters))}")
    print(f"Headwater's lead over TRL: {shown(accuracy_gain(headwater, trl, clusters))}")
