"""Pairwise accuracy on Valencia's listings after 25 questions, by space and by prior.

    python benchmarks/elicitation.py DATA/valencia-housing/valencia_sale.csv [PRIORS.json]

Twenty simulated users each have a linear utility on twelve standardized features, and choose with
logistic noise. Three features matter most to each, and their description names them. The questions
are among 2,000 listings, and accuracy is on 200 others. PRIORS.json keeps SmolLM2-135M's priors
between runs. `true ranks` is what a perfect reader of the user would give.
"""

import csv
import json
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from trials import grid, interval

from headwater.methods.elicitation.prior import Prior, ask_for_a_prior
from headwater.methods.elicitation.space import fit_space
from headwater.methods.elicitation.utility import Utility, imagined
from headwater.models.serving.columns import encode
from headwater.models.tables import fitted_plan

FEATURES = {  # the column, a name for it, and the paper's static weight
    "PRICE": ("price", -0.3),
    "UNITPRICE": ("price per square metre", 0),
    "CONSTRUCTEDAREA": ("floor area", 0.2),
    "ROOMNUMBER": ("number of rooms", 0.1),
    "BATHNUMBER": ("number of bathrooms", 0.05),
    "CADCONSTRUCTIONYEAR": ("year of construction", 0.1),
    "CADMAXBUILDINGFLOOR": ("height of the building", 0.01),
    "CADDWELLINGCOUNT": ("number of neighbours", -0.01),
    "DISTANCE_TO_CITY_CENTER": ("distance to the centre", -0.1),
    "DISTANCE_TO_METRO": ("distance to the metro", -0.1),
    "DISTANCE_TO_BLASCO": ("distance to the main avenue", -0.03),
    "CADASTRALQUALITYID": ("shabbiness", 0),
}
NAMES, STATIC = (
    [name for name, _ in FEATURES.values()],
    np.array([own for _, own in FEATURES.values()]),
)
PRIORS, USERS = ("no prior", "static", "SmolLM2's ranks", "true ranks"), range(20)
ARMS = [(space, prior, "EUBO") for space in ("raw", "pca", "autoencoder") for prior in PRIORS]
ARMS += [(space, "no prior", "random") for space in ("raw", "autoencoder", "Bradley-Terry")]


def pairwise_accuracy(truth, guess):
    agreement = np.sign(np.subtract.outer(truth, truth) * np.subtract.outer(guess, guess))
    return (1 + agreement[np.triu_indices(len(truth), 1)].mean()) / 2


def ndcg(truth, guess):
    gains, discounts = (rankdata(truth) - 1) * 5 // len(truth), 1 / np.log2(np.arange(2, 12))
    return gains[np.argsort(-guess)[:10]] @ discounts / (np.sort(gains)[::-1][:10] @ discounts)


@cache
def listings():
    with Path(sys.argv[1]).open() as file:
        rows = list({row["ASSETID"]: row for row in csv.DictReader(file)}.values())
    rows = list(np.random.default_rng(0).permutation(rows)[:2200])
    return np.split(encode(fitted_plan(rows, list(FEATURES)), rows), [2000])


@cache
def space_of(kind):
    return fit_space(listings()[0], kind, 6, 0)[0]


def user(seed):
    """Their weights, and their words. Nine times in ten a feature has its usual direction."""
    random = np.random.default_rng(seed)
    sizes, main = random.uniform(0, 0.25, 12), random.choice(12, 3, replace=False)
    sizes[main] = [1, 0.8, 0.6]
    weights = sizes * np.where(STATIC > 0, 1, -1) * np.where(random.random(12) < 0.9, 1, -1)
    wishes = [f"a {'high' if weights[at] > 0 else 'low'} {NAMES[at]}" for at in main]
    return weights, "Above all I want a flat with {}. I would also like {} and {}.".format(*wishes)


def models_priors():
    path = Path(sys.argv[2] if len(sys.argv) > 2 else "priors.json")
    if not path.exists():
        import torch

        from headwater.models.hub import locate
        from headwater.models.language.local import LocalModel
        from headwater.models.policy.causal_model import CausalModel
        from headwater.settings.table import SMALL_CHAT_MODEL
        from headwater.storage.cache import Cache

        files = locate(SMALL_CHAT_MODEL, "model", Path.cwd(), download=True)
        model = LocalModel("it", CausalModel(files, torch.device("cpu"), Cache()))
        priors = [ask_for_a_prior(model, user(seed)[1], NAMES) for seed in USERS]
        path.write_text(json.dumps([[own.ranks.tolist(), own.upward.tolist()] for own in priors]))
    return [Prior(*map(np.array, own)) for own in json.loads(path.read_text())]


def trial(arm, seed):
    (space, prior, questions), (items, test) = arm, listings()
    weights, random, known, slowest = (
        user(seed)[0],
        np.random.default_rng([1, seed]),
        np.zeros((0, 2, 12)),
        0,
    )
    if prior != "no prior":
        told = STATIC if prior == "static" else weights
        own = (
            models_priors()[seed]
            if "Smol" in prior
            else Prior(rankdata(-abs(told)), (np.sign(told) + 1) / 2)
        )
        known = imagined(own, items, 5, np.random.default_rng(seed))
    for _ in range(25):
        asked, started = random.choice(len(items), 2, replace=False), time.process_time()
        if questions == "EUBO":
            asked = Utility(space_of(space), known).ask(items, known, random)
        slowest, pair = (
            max(slowest, time.process_time() - started) * bool(len(known) > 6),
            items[list(asked)],
        )
        known = np.vstack(
            [
                known,
                [
                    pair
                    if random.random() < expit(3 * (pair[0] - pair[1]) @ weights)
                    else pair[::-1]
                ],
            ]
        )
    if space == "Bradley-Terry":
        gaps = known[:, 0] - known[:, 1]
        guess = (
            test
            @ LogisticRegression(fit_intercept=False)
            .fit([*gaps, *-gaps], [1] * 25 + [0] * 25)
            .coef_[0]
        )
    else:
        guess = Utility(space_of(space), known).of(test)["utility"]
    return pairwise_accuracy(test @ weights, guess), ndcg(test @ weights, guess), slowest


if __name__ == "__main__":
    pairs = [(user(seed)[0], own) for seed, own in enumerate(models_priors())]
    print(
        "Rank of the three main features:",
        interval(own.ranks[np.argsort(-abs(w))[:3]].mean() for w, own in pairs),
    )
    print(
        "Their direction is right:",
        interval(
            ((own.upward > 0.5) == (w > 0))[np.argsort(-abs(w))[:3]].mean() for w, own in pairs
        ),
    )
    results = {arm: np.array(own).T for arm, own in grid(trial, ARMS, USERS).items()}
    for arm, (accuracy, gain, slowest) in results.items():
        lead = interval(accuracy - results["raw", "no prior", "random"][0])
        cells = [", ".join(arm), interval(accuracy), lead, interval(gain), f"{slowest.max():.2f} s"]
        print("|", " | ".join(cells), "|")
