"""The frontier of accuracy and calibration against the parity gap, on Adult, beside Fairlearn.

    python benchmarks/fairness.py DATA/adult/adult.csv

Each of five seeds trains on 5,000 rows and tests on 10,000 others. Sex is the group, and is no
feature. Every model is logistic. Fairlearn's reduction bounds the gap in decisions and gives a
randomized classifier. Its chance of saying yes is taken as its score, and its accuracy is expected.
"""

import csv
import sys
from dataclasses import replace
from functools import cache

import numpy as np
from fairlearn.reductions import DemographicParity, ExponentiatedGradient
from sklearn.linear_model import LogisticRegression
from trials import grid, show

from headwater.methods.fair_reward.frontier import Dataset, Posterior, fit_frontier, problem_of
from headwater.methods.fair_reward.matched_gibbs import sample_chain
from headwater.methods.fair_reward.metrics import measure
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.models.serving.columns import encode
from headwater.models.tables import fit_encoding

ARMS = [("constant", 0), *(("matched", penalty) for penalty in (0, 0.3, 1, 3, 10, 30))]
ARMS += [
    (name, penalty)
    for name in ("flat prior", "sharp prior", "fixed random matching")
    for penalty in (1, 3, 10)
]
ARMS += [("Fairlearn", bound) for bound in (0.1, 0.05, 0.01)]
SHOWN = ["parity_gap", "rate_gap", "accuracy", "log_loss", "calibration_error"]


@cache
def split(seed):
    with open(sys.argv[1]) as file:  # noqa: PTH123
        rows = list(np.random.default_rng(seed).permutation(list(csv.DictReader(file))))
    plan = fit_encoding(rows[:5000], sorted(rows[0].keys() - {"sex", "income", "fnlwgt"}))

    def dataset(part):
        labels = np.array([float(row["income"] == ">50K") for row in part])
        groups = np.array([float(row["sex"] == "Male") for row in part])
        return Dataset(encode(plan, part), labels, groups)

    return dataset(rows[:5000]), dataset(rows[5000:15000])


def trial(arm, seed):
    (name, strength), (train, test) = arm, split(seed)
    if name == "constant":
        return {
            name: measure(np.full(len(test.labels), train.labels.mean()), test.labels, test.groups)
        }
    if name == "Fairlearn":
        peer = ExponentiatedGradient(
            LogisticRegression(max_iter=500), DemographicParity(difference_bound=strength / 2)
        )
        scores = peer.fit(train.inputs, train.labels, sensitive_features=train.groups)._pmf_predict(
            test.inputs
        )[:, 1]
        rates = [scores[test.groups == group].mean() for group in (0, 1)]
        expected = {
            "accuracy": 1 - abs(scores - test.labels).mean(),
            "rate_gap": abs(rates[0] - rates[1]),
        }
        return {name: measure(scores, test.labels, test.groups) | expected}
    if name == "fixed random matching":
        problem, rng = replace(problem_of(train), penalty=strength), np.random.default_rng(seed)
        draws = sample_chain(problem, rng.permutation(len(problem.first)), None, 400, rng).draws
        return {name: Posterior(name, strength, draws, {}).evaluate(test)}
    # The paper's prior is on the mean distance, which is ours at this temperature.
    temperature = {"flat prior": len(problem_of(train).first), "sharp prior": 0.05}.get(name, 1)
    settings = FairRewardSettings(
        sensitive="sex", penalties=[strength], matching_temperature=temperature
    )
    matched, variational = fit_frontier(train, settings, seed)
    return {name: matched.evaluate(test) | matched.diagnostics} | (
        {"variational": variational.evaluate(test)} if name == "matched" else {}
    )


if __name__ == "__main__":
    results = {
        f"{name}, {strength:g}": [result[name] for result in trials]
        for (_, strength), trials in grid(trial, ARMS, range(5)).items()
        for name in trials[0]
    }
    show(results, SHOWN)
    show(
        {name: trials for name, trials in results.items() if "r_hat" in trials[0]},
        ["acceptance", "matching_acceptance", "r_hat"],
    )
