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

from headwater.methods.fair_reward.frontier import Cases, Posterior, fit_frontier, problem_of
from headwater.methods.fair_reward.matched import sample
from headwater.methods.fair_reward.measures import measures
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.models.serving.columns import encode
from headwater.models.tables import fitted_plan

ARMS = [("constant", 0), *(("matched", own) for own in (0, 0.3, 1, 3, 10, 30))]
ARMS += [
    (name, own)
    for name in ("flat prior", "sharp prior", "fixed random matching")
    for own in (1, 3, 10)
]
ARMS += [("Fairlearn", own) for own in (0.1, 0.05, 0.01)]
SHOWN = ["parity_gap", "rate_gap", "accuracy", "log_loss", "calibration_error"]


@cache
def split(seed):
    with open(sys.argv[1]) as file:  # noqa: PTH123
        rows = list(np.random.default_rng(seed).permutation(list(csv.DictReader(file))))
    plan = fitted_plan(rows[:5000], sorted(rows[0].keys() - {"sex", "income", "fnlwgt"}))
    return [
        Cases(
            encode(plan, own),
            *(
                np.array([float(row[k] == v) for row in own])
                for k, v in (("income", ">50K"), ("sex", "Male"))
            ),
        )
        for own in (rows[:5000], rows[5000:15000])
    ]


def trial(arm, seed):
    (name, strength), (train, test) = arm, split(seed)
    if name == "constant":
        return {
            name: measures(np.full(len(test.labels), train.labels.mean()), test.labels, test.groups)
        }
    if name == "Fairlearn":
        peer = ExponentiatedGradient(
            LogisticRegression(max_iter=500), DemographicParity(difference_bound=strength / 2)
        )
        scores = peer.fit(train.inputs, train.labels, sensitive_features=train.groups)._pmf_predict(
            test.inputs
        )[:, 1]
        rates = [scores[test.groups == own].mean() for own in (0, 1)]
        expected = {
            "accuracy": 1 - abs(scores - test.labels).mean(),
            "rate_gap": abs(rates[0] - rates[1]),
        }
        return {name: measures(scores, test.labels, test.groups) | expected}
    if name == "fixed random matching":
        problem, random = replace(problem_of(train), penalty=strength), np.random.default_rng(seed)
        draws = sample(problem, random.permutation(len(problem.first)), None, 400, random).draws
        return {name: Posterior(name, strength, draws, {}).on(test)}
    # The paper's prior is on the mean distance, which is ours at this temperature.
    temperature = {"flat prior": len(problem_of(train).first), "sharp prior": 0.05}.get(name, 1)
    settings = FairRewardSettings(
        sensitive="sex", penalties=[strength], matching_temperature=temperature
    )
    matched, variational = fit_frontier(train, settings, seed)
    return {name: matched.on(test) | matched.diagnostics} | (
        {"variational": variational.on(test)} if name == "matched" else {}
    )


if __name__ == "__main__":
    results = {
        f"{name}, {strength:g}": [own[name] for own in trials]
        for (_, strength), trials in grid(trial, ARMS, range(5)).items()
        for name in trials[0]
    }
    show(results, SHOWN)
    show(
        {name: own for name, own in results.items() if "r_hat" in own[0]},
        ["acceptance", "matching_acceptance", "r_hat"],
    )
