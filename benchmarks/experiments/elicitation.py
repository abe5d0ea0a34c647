"""Does a language model's reading of a user's wishes save questions about Valencia's flats?

Each generated user has a linear utility on twelve standardized features, and chooses with logistic
noise. Three features matter most to each, and their description gives those in everyday words. The
questions are among 2,000 listings, and the figures are on 200 others. The paper's baseline has the
model state its weights. The true ranks are the positive control.
"""

import csv
from functools import cache, partial

import numpy as np
from scipy.special import expit
from scipy.stats import rankdata
from trials import Outcome, column, grid, named_model, show

from headwater.methods.elicitation.latent_space import fit_space
from headwater.methods.elicitation.prior import (
    MIN_READING_SCORE,
    Prior,
    prior_from_model,
    reading_score,
)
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
WISHES = [  # for more and for less of each feature
    ("expensive", "cheap"),
    ("poor value for its size", "good value for its size"),
    ("spacious", "small"),
    ("many-roomed", "a studio"),
    ("well supplied with bathrooms", "limited to one bathroom"),
    ("newly built", "old"),
    ("in a tall tower", "in a low-rise building"),
    ("in a large block with many residents", "in a block with few residents"),
    ("far out in the suburbs", "central"),
    ("far from any metro station", "next to a metro station"),
    ("far from the main avenue", "near the main avenue"),
    ("run-down", "well kept"),
]
USERS, ASKED, QUESTIONS = range(200, 260), 2000, 5
INTERVIEWS = 5  # of each user, with other questions and noise


def pairwise_accuracy(truth, guess):
    agreement = np.sign(np.subtract.outer(truth, truth) * np.subtract.outer(guess, guess))
    return (1 + agreement[np.triu_indices(len(truth), 1)].mean()) / 2


@cache
def listings(path):
    with path.open() as file:
        rows = list({row["ASSETID"]: row for row in csv.DictReader(file)}.values())
    rows = list(np.random.default_rng(0).permutation(rows)[:2200])
    return encode(fit_encoding(rows, list(FEATURES)), rows)


def user(seed):
    """Return a user's weights and description. Nine in ten features point the usual way."""
    random = np.random.default_rng(seed)
    sizes, main = random.uniform(0, 0.25, 12), random.choice(12, 3, replace=False)
    sizes[main] = [1, 0.8, 0.6]
    weights = sizes * np.where(STATIC > 0, 1, -1) * np.where(random.random(12) < 0.9, 1, -1)
    wishes = [WISHES[index][int(weights[index] < 0)] for index in main]
    return weights, "Above all, my flat must be {}. It should also be {} and {}.".format(*wishes)


def stated_weights(model, description):
    """The paper's baseline: have the model state each weight, here on a scale of five."""
    question = (
        'Someone who is choosing says: "{}"\nWhat weight do they give to a high {}? Answer from'
        " 1 (very negative) through 3 (none) to 5 (very positive)."
    )
    prompts = [exchange(question.format(description, name)) for name in NAMES]
    answers = model.option_probabilities(prompts, [list("12345")] * len(prompts))
    return np.array([np.argmax(answer) - 2.0 if answer else 0 for answer in answers])


def true_prior(items, seed):
    weights = user(seed)[0]
    return Prior(rankdata(-abs(weights)), 1.0 * (weights > 0)).slopes(items)


def priors_of(model, items, seed):
    stated = stated_weights(model, description := user(seed)[1])
    return {
        "true ranks": true_prior(items, seed),
        "the model's ranks": prior_from_model(model, description, NAMES).slopes(items),
        "the model's weights": stated / ((items @ stated).std() or 1),
    }


def interview(utility_for, items, truth, questions, seed):
    """Yield the utilities fitted after each number of a user's answers, on the held-out items."""
    rng, comparisons = np.random.default_rng(np.append(1, seed)), np.zeros((0, 2, items.shape[1]))
    for _ in range(questions + 1):
        utility = utility_for(comparisons)
        yield utility.predict(items[ASKED:])["utility"]
        first, second = pair = utility.next_pair(items[:ASKED], comparisons, rng)
        prefers_first = rng.random() < expit(3 * (truth[first] - truth[second]))
        comparisons = np.vstack([comparisons, items[None, pair if prefers_first else pair[::-1]]])


def trial(flats, priors, prior, seed):
    space, truth = fit_space(flats[:ASKED], "raw", 6, 0)[0], flats @ user(seed)[0]

    def utility_for(comparisons):
        return Utility(space, comparisons, priors[seed].get(prior))

    accuracies = []
    for number in range(INTERVIEWS):
        first, *_, last = interview(utility_for, flats, truth, QUESTIONS, [seed, number])
        accuracies.append([pairwise_accuracy(truth[ASKED:], guess) for guess in (first, last)])
    return dict(zip(["unasked", "asked"], np.mean(accuracies, 0), strict=True))


def run(options):
    flats = listings(options.data / "valencia-housing" / "valencia_sale.csv")
    model = named_model(options)
    priors = {seed: priors_of(model, flats, seed) for seed in USERS}
    results = grid(partial(trial, flats, priors), ["no prior", *priors[USERS[0]]], USERS)
    show(results, ["unasked", "asked"])
    print(f"The model scores {(score := reading_score(model)):.2f} at reading wishes.")
    compare = partial(Outcome.paired, column(results, "asked"), "the model's ranks")
    stricter, too_weak = compare("no prior").effect, score < MIN_READING_SCORE
    return compare("the model's weights", "true ranks", stricter=stricter, too_weak=too_weak)
