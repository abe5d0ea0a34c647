"""Time a step of GRPO beside TRL's, and the Wasserstein penalty's share of one.

    python benchmarks/grpo_speed.py

The same model, adapter, prompts, number type and reference: 4 prompts, 8 samples of up to 32
tokens. Each implementation runs in its own process, and its first step is not timed.
"""

import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import fmean

from reinforcement import TRAIN, train, trainer_for

from headwater.models.reinforcement.rewards import Reward
from headwater.models.reinforcement.wasserstein import WassersteinPenalty

STEPS, TOKENS, RATE = 3, 32, 1e-5  # so slow a rate keeps the replies' lengths alike
PROMPTS = TRAIN[: 4 * STEPS]


def headwater(regularizer):
    times, lengths, solving, solve = [], [], [], WassersteinPenalty.__call__

    def report(metrics, _):
        times.append(time.perf_counter())
        lengths.append(metrics["length"])

    def timed(*arguments):
        started, result = time.perf_counter(), solve(*arguments)
        solving.append(time.perf_counter() - started if times else 0.0)
        return result

    WassersteinPenalty.__call__ = timed
    settings = {"max_new_tokens": TOKENS, "learning_rate": RATE, "regularizer": regularizer}
    reward = Reward(lambda _, texts: list(map(len, texts)))
    train(trainer_for(0, report, recipe="grpo", **settings), PROMPTS, reward)
    return summary(times, lengths) | {"penalty": sum(solving) / (times[-1] - times[0])}


def trl(batch):
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    ours, times, lengths = trainer_for(0), [], []

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            times.append(time.perf_counter())

    def reward(completion_ids, **_):
        lengths.append(fmean(map(len, completion_ids)))
        return [float(sum(ids) % 7) for ids in completion_ids]

    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=32 // batch,
            num_generations=8,
            max_completion_length=TOKENS,
            max_steps=STEPS,
            learning_rate=RATE,
            beta=0.05,
            gradient_checkpointing=False,
            use_cpu=True,
            bf16=False,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        GRPOTrainer(
            AutoModelForCausalLM.from_pretrained(ours.files.folder, dtype=ours.dtype),
            reward,
            config,
            Dataset.from_list([{"prompt": example.prompt} for example in PROMPTS]),
            processing_class=ours.tokenizer,
            callbacks=[Clock()],
            peft_config=LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"),
        ).train()
    return summary(times, lengths)


def summary(times, lengths):
    return {"step": (times[-1] - times[0]) / (STEPS - 1), "length": fmean(lengths[1:])}


IMPLEMENTATIONS = {
    "Headwater": partial(headwater, "kl"),
    "Headwater, Wasserstein": partial(headwater, "wasserstein"),
    "TRL, batch 8": partial(trl, 8),
    "TRL, batch 32": partial(trl, 32),
}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(IMPLEMENTATIONS[sys.argv[1]]()))
        sys.exit()
    for name in IMPLEMENTATIONS:
        done = subprocess.run([sys.executable, __file__, name], stdout=subprocess.PIPE, check=True)
        result = json.loads(done.stdout.splitlines()[-1])
        share = f", {result['penalty']:.1%} in the penalty" if result.get("penalty") else ""
        print(
            f"{name}: {result['step']:.1f} s a step, {result['length']:.1f} tokens a reply{share}",
            flush=True,
        )
