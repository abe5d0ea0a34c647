"""Compare fair scorers on Adult at equal parity gaps.

Each of five seeds trains on 5,000 rows and tests on 10,000 others. Sex is the group, and is no
feature. Every model is logistic. Each is fitted at several penalties, and its figures are read off
that frontier at fixed gaps. The paper's baseline is the variational posterior penalized by MMD, on
batches of 256. The positive control is one penalized by the very gap that is measured.
"""

import csv
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from trials import Outcome, grid, interval

from headwater.methods.fair_reward.frontier import Dataset, Posterior, fit_frontier, problem_of
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.methods.fair_reward.variational import fit_variational
from headwater.models.serving.columns import encode
from headwater.models.tables import fit_encoding

PENALTIES, GAPS = [1, 3, 10, 30, 100], [0.1, 0.05]
MEASURES = ["accuracy", "log_loss", "calibration_error"]
BANDWIDTHS = torch.tensor([0.1, 0.3, 1.0])[:, None, None]


@cache
def split(path, seed):
    with path.open() as file:
        rows = list(np.random.default_rng(seed).permutation(list(csv.DictReader(file))))
    plan = fit_encoding(rows[:5000], sorted(rows[0].keys() - {"sex", "income", "fnlwgt"}))

    def dataset(part):
        labels = np.array([float(row["income"] == ">50K") for row in part])
        groups = np.array([float(row["sex"] == "Male") for row in part])
        return Dataset(encode(plan, part), labels, groups)

    return dataset(rows[:5000]), dataset(rows[5000:15000])


def squared_mmd(first, second):
    first, second = (scores[torch.randperm(len(scores))[:256]] for scores in (first, second))

    def similarity(a, b):
        return torch.exp(-(((a[:, None] - b) / BANDWIDTHS) ** 2) / 2).mean()

    return similarity(first, first) + similarity(second, second) - 2 * similarity(first, second)


def trial(path, arm, seed):
    """Return each method's frontier: its metrics at each penalty."""
    train, test = split(path, seed)
    if arm == "MMD":
        torch.manual_seed(seed)
        problems = (replace(problem_of(train), penalty=penalty / 10) for penalty in PENALTIES)
        fits = [fit_variational(problem, 200, seed, squared_mmd)[0] for problem in problems]
        return {arm: [Posterior(arm, 0, draws, 0, {}).evaluate(test) for draws in fits]}
    temperature = {"sorted": None, "sampled": 1.0}[arm]
    settings = FairRewardSettings(
        sensitive="sex", penalties=PENALTIES, matching_temperature=temperature
    )
    points = [p.evaluate(test) | p.diagnostics for p in fit_frontier(train, settings, seed)]
    return {arm: points[::2], "control": points[1::2]}


def at_gap(frontier, gap, measure):
    """Interpolate a measure. It is NaN if the frontier does not reach that gap."""
    points = sorted((point["parity_gap"], point[measure]) for point in frontier)
    return np.interp(gap, *zip(*points, strict=True), left=np.nan)


def run(options):
    on_adult = partial(trial, options.data / "adult" / "adult.csv")
    results = {
        name: [frontiers[name] for frontiers in trials]
        for trials in grid(on_adult, ["sorted", "sampled", "MMD"], range(5)).values()
        for name in trials[0]
    }
    print("| Gap | Method |", " | ".join(MEASURES), "| log_loss, less sorted's |")
    for gap in GAPS:
        ours = np.array([at_gap(frontier, gap, "log_loss") for frontier in results["sorted"]])
        for name, frontiers in results.items():
            values = {m: np.array([at_gap(f, gap, m) for f in frontiers]) for m in MEASURES}
            cells = [*map(interval, values.values()), interval(values["log_loss"] - ours, 4)]
            print(f"| {gap} | {name} |", " | ".join(cells), "|")
    for penalty, *points in zip(PENALTIES, *results["sorted"], strict=True):
        print(f"Largest R-hat at a penalty of {penalty}: {max(p['r_hat'] for p in points):.2f}")
    losses = {
        name: [at_gap(frontier, GAPS[0], "log_loss") for frontier in frontiers]
        for name, frontiers in results.items()
    }
    return Outcome.paired(losses, "sorted", "MMD", "control", lower_is_better=True)
