"""Tune a LoRA adapter with TRL's DPO. The default paths are those of `policy.trainer`."""

import argparse
import os

import torch
from datasets import load_dataset
from peft import LoraConfig
from transformers import set_seed
from trl import DPOConfig, DPOTrainer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--base", default="input/base")
parser.add_argument("--pairs", default="input/pairs.jsonl")
parser.add_argument("--output", default="output")
parser.add_argument("--learning-rate", type=float, default=2e-4)
arguments = parser.parse_args()

seed = int(os.environ.get("HEADWATER_SEED", "0")) % 2**32
set_seed(seed)
pairs = load_dataset("json", data_files=arguments.pairs, split="train")
has_gpu = torch.cuda.is_available()
trainer = DPOTrainer(
    model=arguments.base,
    train_dataset=pairs.select_columns(["prompt", "chosen", "rejected"]),
    peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"),
    args=DPOConfig(
        output_dir=arguments.output,
        learning_rate=arguments.learning_rate,
        num_train_epochs=1,
        per_device_train_batch_size=4,
        bf16=has_gpu,
        gradient_checkpointing=has_gpu,
        save_strategy="no",
        report_to="none",
        seed=seed,
    ),
)
trainer.train()
trainer.save_model(arguments.output)
