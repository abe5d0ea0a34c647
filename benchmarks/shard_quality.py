"""Compare a model that is merged from 8 or 50 shards with one that is trained whole, on real votes.

    python benchmarks/shard_quality.py path/to/pandalm/testset-v1.json --folder /tmp/pandalm

The votes have no time, so each prompt gets a generated week, one of 25. Eight shards have no
period, and fifty are two in each week. `--model reward_model` tunes the encoder, since the default
reward model is fitted whole. The folder may be that of feedback.py, whose training is then reused.
"""

import argparse
import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from feedback import FOLDS, exported_scores, shown

from headwater.hashing import digest
from headwater.orchestration import Project
from headwater.stats.intervals import accuracy, accuracy_gain

LAYOUTS = {1: {}, 8: {"shards": 8}, 50: {"shards": 2, "period": "week"}}
ALONE = {
    "policy": {"reward_model.kind": "none", "evaluation.prompts": 1},
    "reward_model": {"reward_model.kind": "transformer", "policy.recipe": "none"},
}


def dated(vote: dict) -> dict:
    week = int(digest(vote["instruction"]), 16) % 25
    return vote | {"day": str(date(2025, 1, 6) + timedelta(weeks=week))}


def scores(project: Project, model: str, fold: int, shards: int) -> pl.DataFrame:
    overrides = {f"{model}.{name}": value for name, value in LAYOUTS[shards].items()}
    overrides |= {"sources.feedback.path": "dated.json", "sources.feedback.time_field": "day"}
    overrides |= ALONE[model] | {"filter.fold": fold}
    project.run("evaluation", overrides=overrides)
    return exported_scores(project, overrides, f"{model}-{shards}-{fold}.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--model", choices=ALONE, default="policy")
    parser.add_argument("--folds", type=int, default=FOLDS)
    arguments = parser.parse_args()
    project, pooled = Project(arguments.folder), {shards: [] for shards in LAYOUTS}
    if not arguments.folder.exists():
        Project.init(arguments.folder).add(arguments.file, name="feedback")
    votes = json.loads(arguments.file.read_bytes())
    (project.folder / "dated.json").write_text(json.dumps(list(map(dated, votes))))
    for fold in range(arguments.folds):
        for shards, folds in pooled.items():
            folds.append(scores(project, arguments.model, fold, shards))
        whole = pl.concat(pooled[1])
        clusters = np.unique(whole["cluster"].to_numpy(), return_inverse=True)[1]
        print(f"After fold {fold}, {whole.height} comparisons")
        for shards, folds in pooled.items():
            margins = pl.concat(folds)["candidate"].to_numpy()
            lead = shown(accuracy_gain(margins, whole["candidate"].to_numpy(), clusters))
            print(f"{shards:>4}: {shown(accuracy(margins, clusters))}, lead {lead}", flush=True)
