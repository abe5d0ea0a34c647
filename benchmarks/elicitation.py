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

from headwater.methods.elicitation.latent_space import fit_space
from headwater.methods.elicitation.prior import PRIOR_PAIRS, Prior, prior_from_model
from headwater.methods.elicitation.utility import Utility
from headwater.models.serving.columns import encode
from headwater.models.tables import fit_encoding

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
NAMES = [name for name, _ in FEATURES.values()]
STATIC = np.array([weight for _, weight in FEATURES.values()])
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
    return np.split(encode(fit_encoding(rows, list(FEATURES)), rows), [2000])


@cache
def space_of(kind):
    return fit_space(listings()[0], kind, 6, 0)[0]


def user(seed):
    """Return a user's weights and description. Nine in ten features point the usual way."""
    random = np.random.default_rng(seed)
    sizes, main = random.uniform(0, 0.25, 12), random.choice(12, 3, replace=False)
    sizes[main] = [1, 0.8, 0.6]
    weights = sizes * np.where(STATIC > 0, 1, -1) * np.where(random.random(12) < 0.9, 1, -1)
    wishes = [f"a {'high' if weights[i] > 0 else 'low'} {NAMES[i]}" for i in main]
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
        priors = [prior_from_model(model, user(seed)[1], NAMES) for seed in USERS]
        path.write_text(
            json.dumps([[prior.ranks.tolist(), prior.upward.tolist()] for prior in priors])
        )
    return [Prior(*map(np.array, prior)) for prior in json.loads(path.read_text())]


def trial(arm, seed):
    """Return one user's pairwise accuracy and NDCG, and the seconds of the slowest question."""
    (space, prior_name, questions), (items, test) = arm, listings()
    weights, rng = user(seed)[0], np.random.default_rng([1, seed])
    comparisons, slowest = np.zeros((0, 2, 12)), 0
    if prior_name != "no prior":
        assumed = STATIC if prior_name == "static" else weights
        prior = Prior(rankdata(-abs(assumed)), (np.sign(assumed) + 1) / 2)
        if "Smol" in prior_name:
            prior = models_priors()[seed]
        comparisons = prior.comparisons(items, PRIOR_PAIRS, np.random.default_rng(seed))
    for _ in range(25):
        indices, started = rng.choice(len(items), 2, replace=False), time.process_time()
        if questions == "EUBO":
            indices = Utility(space_of(space), comparisons).next_pair(items, comparisons, rng)
        if len(comparisons) > 6:  # the first fits include one-off costs
            slowest = max(slowest, time.process_time() - started)
        pair = items[list(indices)]
        prefers_first = rng.random() < expit(3 * (pair[0] - pair[1]) @ weights)
        comparisons = np.vstack([comparisons, [pair if prefers_first else pair[::-1]]])
    if space == "Bradley-Terry":
        gaps = comparisons[:, 0] - comparisons[:, 1]
        model = LogisticRegression(fit_intercept=False).fit([*gaps, *-gaps], [1] * 25 + [0] * 25)
        guess = test @ model.coef_[0]
    else:
        guess = Utility(space_of(space), comparisons).predict(test)["utility"]
    return pairwise_accuracy(test @ weights, guess), ndcg(test @ weights, guess), slowest


if __name__ == "__main__":
    ranks, directions = [], []
    for seed, prior in enumerate(models_priors()):
        weights = user(seed)[0]
        main = np.argsort(-abs(weights))[:3]
        ranks.append(prior.ranks[main].mean())
        directions.append(((prior.upward > 0.5) == (weights > 0))[main].mean())
    print("Rank of the three main features:", interval(ranks))
    print("Their direction is right:", interval(directions))
    results = {arm: np.array(trials).T for arm, trials in grid(trial, ARMS, USERS).items()}
    for arm, (accuracy, gain, slowest) in results.items():
        lead = interval(accuracy - results["raw", "no prior", "random"][0])
        cells = [", ".join(arm), interval(accuracy), lead, interval(gain), f"{slowest.max():.2f} s"]
        print("|", " | ".join(cells), "|")
