"""Train TRL's RewardTrainer at its defaults, on the same folds and encoder as Headwater's model.

    python benchmarks/trl_defaults.py FOLDER    # a project that benchmarks/feedback.py has run

TRL gets the cleaned rows. The settings that differ from its defaults are those that this encoder
needs, and those that make it quicker on a CPU: float32, no layer recomputed, and its batch of 8
accumulated two at a time, which pads less.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch
from datasets import Dataset
from feedback import FOLDS, shown
from trl import RewardConfig, RewardTrainer

from headwater.orchestration import Project
from headwater.records.examples import Pair, ranked_pairs
from headwater.records.schema import prompt_text, reply_text
from headwater.settings.training import RewardModelSettings
from headwater.stats.intervals import accuracy, accuracy_gain

END = "[SEP]"


def texts_of(pair: Pair) -> dict[str, str]:
    texts = (prompt_text(prompt) + END + reply_text(reply) + END for prompt, reply in pair.sides)
    return dict(zip(("chosen", "rejected"), texts, strict=True))


def trl_margins(train: list[Pair], test: list[Pair]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        config = RewardConfig(
            folder,
            eos_token=END,
            max_length=512,
            bf16=False,
            gradient_checkpointing=False,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=4,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            report_to=[],
        )
        rows = Dataset.from_list(list(map(texts_of, train)))
        trainer = RewardTrainer(RewardModelSettings().encoder, config, train_dataset=rows)
        trainer.train()

    @torch.inference_mode()
    def score(text: str) -> float:
        tokens = trainer.processing_class(text, truncation=True, return_tensors="pt")
        return trainer.model.eval()(tokens.input_ids.to(trainer.model.device)).logits.item()

    return [score(texts["chosen"]) - score(texts["rejected"]) for texts in map(texts_of, test)]


def run_fold(project: Project, fold: int) -> pl.DataFrame:
    project.run("relabelled", overrides={"filter.fold": fold})
    rows = project._context().rows("relabelled")
    train, test = (ranked_pairs(rows, split, 0) for split in ("train", "test"))
    trl = pl.DataFrame({"id": [pair.origin.id for pair in test], "trl": trl_margins(train, test)})
    ours = pl.read_parquet(project.folder / f"scores-{fold}.parquet").filter(model="reward_model")
    return ours.join(trl, "id").with_columns(pl.col("cluster") * FOLDS + fold)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    project, folds = Project(parser.parse_args().folder), []
    for fold in range(FOLDS):
        folds.append(run_fold(project, fold))
        scores = pl.concat(folds)
        clusters = np.unique(scores["cluster"].to_numpy(), return_inverse=True)[1]
        ours, trl = scores["candidate"].to_numpy(), scores["trl"].to_numpy()
        print(
            f"After fold {fold}, {scores.height} comparisons: TRL {shown(accuracy(trl, clusters))},"
            f" Headwater's lead {shown(accuracy_gain(ours, trl, clusters))}",
            flush=True,
        )
