"""Train on real feedback with the settings that `init` writes, and test on folds of its prompts.

    python benchmarks/feedback.py path/to/pandalm/testset-v1.json --folder /tmp/pandalm

Each fold is held out in turn, and its per-row scores are pooled. For each fold with a policy, it
also prints the gate's verdicts, and what `plan` predicted beside what the run took.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import polars as pl

from headwater.orchestration import Project
from headwater.orchestration.exporting import export_asset
from headwater.settings.loading import parse_overrides
from headwater.stats.intervals import Estimate, accuracy, accuracy_gain

FOLDS = 5


def shown(estimate: Estimate) -> str:
    return f"{estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f})"


def run_fold(project: Project, fold: int, has_policy: bool, overrides: dict) -> pl.DataFrame:
    overrides = (
        overrides | {"filter.fold": fold} | ({} if has_policy else {"policy.recipe": "none"})
    )
    plan, started = project.plan("evaluation", overrides=overrides), time.monotonic()
    assets = project.run("evaluation", overrides=overrides)["assets"]
    if has_policy:
        tokens, seconds = assets["policy"]["metrics"]["tokens"], time.monotonic() - started
        print(
            f"fold {fold}: planned {plan['policy']['tokens']:,} tokens and {plan['seconds']:.0f} s;"
            f" took {tokens:,.0f} and {seconds:.0f} s"
        )
    for model, conditions in assets["evaluation"]["conditions"].items():
        unmet = [f"{c['result']}: {c['finding']}" for c in conditions if c["result"] != "passed"]
        print(f"fold {fold}: {model}", *unmet or ["passed"], flush=True)
    return exported_scores(project, overrides, f"scores-{fold}.parquet")


def exported_scores(project: Project, overrides: dict, name: str) -> pl.DataFrame:
    """Export the per-row scores, and number their clusters apart from other folds'."""
    file = project.folder / name
    export_asset(project._context(overrides), "evaluation", file, format=None, force=True)
    cluster = pl.col("cluster") * FOLDS + overrides["filter.fold"]
    return pl.read_parquet(file).with_columns(cluster).sort("model", "id")


def report(scores: pl.DataFrame) -> None:
    for (model,), rows in scores.group_by("model", maintain_order=True):
        clusters = np.unique(rows["cluster"].to_numpy(), return_inverse=True)[1]
        candidate = rows["candidate"].to_numpy()
        print(f"{model}, {rows.height:,} comparisons: {shown(accuracy(candidate, clusters))}")
        for baseline in ("base", "length") if model == "policy" else ("length",):
            margins = rows[baseline].to_numpy()
            lead = shown(accuracy_gain(candidate, margins, clusters))
            print(f"  {baseline}: {shown(accuracy(margins, clusters))}, lead {lead}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--folder", type=Path, required=True, help="for the project; it resumes")
    parser.add_argument("--policy-folds", type=int, default=FOLDS, help="folds that train a policy")
    parser.add_argument("--set", action="append", default=[], help="the source is sources.feedback")
    arguments = parser.parse_args()
    project = Project(arguments.folder)
    if not arguments.folder.exists():
        Project.init(arguments.folder).add(arguments.file, name="feedback")
    overrides = parse_overrides(arguments.set)
    folds = [run_fold(project, n, n < arguments.policy_folds, overrides) for n in range(FOLDS)]
    report(pl.concat(folds, how="diagonal_relaxed"))
