"""Rank Valencia's listings for simulated users, by the choice of questions, prior and space.

Each user has a linear utility on twelve standardized features, and chooses with logistic noise.
Three features matter most to each, and their description names them. The questions are among 2,000
listings, and the figures are on 200 others. Regret is the top pick's shortfall, in standard
deviations of utility. The true ranks are the positive control for a prior.

The spaces are also compared on generated items, whose 100 noisy features stem from four factors.
There the utility is on the factors, and the positive control sees them.
"""

import csv
from functools import cache, partial

import numpy as np
from scipy.special import expit
from scipy.stats import norm, rankdata
from trials import Outcome, grid, interval, named_model

from headwater.methods.elicitation.latent_space import fit_space
from headwater.methods.elicitation.prior import Prior, prior_from_model
from headwater.methods.elicitation.utility import Utility
from headwater.models.serving.columns import encode
from headwater.models.tables import fit_encoding
from headwater.records.schema import exchange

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
USERS, SCORED_AT = range(30), (0, 5, 25)
MIN_READ = 0.75  # halfway from guessing to reading every wish


def pairwise_accuracy(truth, guess):
    agreement = np.sign(np.subtract.outer(truth, truth) * np.subtract.outer(guess, guess))
    return (1 + agreement[np.triu_indices(len(truth), 1)].mean()) / 2


@cache
def listings(path):
    with path.open() as file:
        rows = list({row["ASSETID"]: row for row in csv.DictReader(file)}.values())
    rows = list(np.random.default_rng(0).permutation(rows)[:2200])
    return encode(fit_encoding(rows, list(FEATURES)), rows)


@cache
def generated_items():
    """Return the items' hidden factors, and their features."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(2200, 4))
    features = np.tanh(factors @ rng.normal(size=(4, 100)) + rng.normal(size=100))
    features += 0.5 * rng.normal(size=features.shape)
    return factors, (features - features.mean(0)) / features.std(0)


def user(seed):
    """Return a user's weights and description. Nine in ten features point the usual way."""
    random = np.random.default_rng(seed)
    sizes, main = random.uniform(0, 0.25, 12), random.choice(12, 3, replace=False)
    sizes[main] = [1, 0.8, 0.6]
    weights = sizes * np.where(STATIC > 0, 1, -1) * np.where(random.random(12) < 0.9, 1, -1)
    wishes = [f"a {'high' if weights[i] > 0 else 'low'} {NAMES[i]}" for i in main]
    return weights, "Above all I want a flat with {}. I would also like {} and {}.".format(*wishes)


def stated_weights(model, description):
    """The paper's baseline: have the model state each weight, here on a scale of five."""
    question = (
        'Someone who is choosing says: "{}"\nWhat weight do they give to a high {}? Answer from'
        " 1 (very negative) through 3 (none) to 5 (very positive)."
    )
    prompts = [exchange(question.format(description, name)) for name in NAMES]
    answers = model.option_probabilities(prompts, [list("12345")] * len(prompts))
    return np.array([np.argmax(answer) - 2.0 if answer else 0 for answer in answers])


def priors_of(model, items, seed):
    weights, description = user(seed)
    true = Prior(rankdata(-abs(weights)), 1.0 * (weights > 0)).slopes(items)
    stated = stated_weights(model, description)
    return {
        "true ranks": true,
        "reversed ranks": -true,
        "the model's ranks": prior_from_model(model, description, NAMES).slopes(items),
        "the model's weights": stated / ((items @ stated).std() or 1),
    }


class Eubo(Utility):
    """The paper's questions: the pair whose better item is expected to be best."""

    def value_of_asking(self, pairs):
        lead, variance = self.differences(pairs)
        spread = np.sqrt(variance) + 1e-9
        gain = lead * norm.cdf(lead / spread) + spread * norm.pdf(lead / spread)
        return self.predict(pairs[:, 1])["utility"] + gain


class AtRandom(Utility):
    def value_of_asking(self, pairs):
        return np.zeros(len(pairs))


ASKERS = {"chosen": Utility, "EUBO": Eubo, "random": AtRandom}


def trial(worlds, priors, arm, seed):
    """Return one user's accuracy after each number of questions, and their regret at the end."""
    (world, questions, prior), rng = arm, np.random.default_rng([1, seed])
    items, space, factors = worlds[world]
    weights = user(seed)[0] if factors.shape[1] == len(NAMES) else rng.normal(size=4) * 0.75
    truth, comparisons, accuracies = factors @ weights, np.zeros((0, 2, items.shape[1])), []
    for answered in range(SCORED_AT[-1] + 1):
        utility = ASKERS[questions](space, comparisons, priors[seed].get(prior))
        if answered in SCORED_AT:
            guess = utility.predict(items[2000:])["utility"]
            accuracies.append(pairwise_accuracy(truth[2000:], guess))
        first, second = pair = utility.next_pair(items[:2000], comparisons, rng)
        prefers_first = rng.random() < expit(3 * (truth[first] - truth[second]))
        comparisons = np.vstack([comparisons, items[None, pair if prefers_first else pair[::-1]]])
    return *accuracies, (truth[2000:].max() - truth[2000 + guess.argmax()]) / truth.std()


def directions_read(priors):
    """Return the share of the wishes in the descriptions whose direction the model's prior has."""
    right = []
    for seed, prior in zip(USERS, priors, strict=True):
        weights = user(seed)[0]
        stated = np.argsort(-abs(weights))[:3]
        right += list(weights[stated] * prior["the model's ranks"][stated] > 0)
    return np.mean(right)


def run(options):
    flats = listings(options.data / "valencia-housing" / "valencia_sale.csv")
    (factors, features), model = generated_items(), named_model(options)
    priors = [priors_of(model, flats, seed) for seed in USERS]

    def world(items, space, truth):
        return items, fit_space(items[:2000], space, 6, 0)[0], truth

    worlds = {f"flats, {space}": world(flats, space, flats) for space in ("raw", "autoencoder")}
    for space in ("raw", "pca", "autoencoder"):
        worlds[f"generated, {space}"] = world(features, space, factors)
    worlds["generated, the factors"] = world(factors, "raw", factors)
    arms = [(name, "chosen", "no prior") for name in worlds]
    arms += [("flats, raw", questions, "no prior") for questions in ("EUBO", "random")]
    arms += [("flats, raw", "chosen", prior) for prior in priors[0]]
    results = {
        arm: np.array(trials).T
        for arm, trials in grid(partial(trial, worlds, priors), arms, USERS).items()
    }
    print("| | Accuracy at 0 | at 5 | at 25 | Regret | Each of the four, less the plain arm's |")
    for arm, figures in results.items():
        leads = figures - results[f"{arm[0].partition(',')[0]}, raw", "chosen", "no prior"]
        print("|", ", ".join(arm), "|", " | ".join(map(interval, [*figures, *leads])), "|")
    ranks, weights = (
        results["flats, raw", "chosen", f"the model's {p}"] for p in ("ranks", "weights")
    )
    print("The model's ranks less its weights:", *map(interval, ranks - weights))
    print(f"It gives {directions_read(priors):.0%} of the stated wishes their direction.")
    early = {prior: results["flats, raw", "chosen", prior][1] for prior in ["no prior", *priors[0]]}
    too_weak = bool(directions_read(priors) < MIN_READ)
    return Outcome.paired(early, "the model's ranks", "no prior", "true ranks", too_weak=too_weak)
