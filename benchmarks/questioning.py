"""Compare ways to choose the questions of `elicitation`, its spaces, and right and wrong priors.

    python benchmarks/questioning.py DATA/valencia-housing/valencia_sale.csv

Thirty of the generated users of experiments/elicitation.py answer 25 questions. Regret is the top
pick's shortfall, in standard deviations of utility. The spaces are also compared on generated
items, whose 100 noisy features stem from four factors. There the utility is on the factors, and the
positive control sees them.
"""

import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
from experiments.elicitation import ASKED, interview, listings, pairwise_accuracy, true_prior, user
from scipy.stats import norm
from trials import grid, interval

from headwater.methods.elicitation.latent_space import fit_space
from headwater.methods.elicitation.utility import Utility

SIGNS = {"no prior": 0, "true ranks": 1, "reversed ranks": -1}


@cache
def generated_items():
    """Return the items' hidden factors, and their features."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(2200, 4))
    features = np.tanh(factors @ rng.normal(size=(4, 100)) + rng.normal(size=100))
    features += 0.5 * rng.normal(size=features.shape)
    return factors, (features - features.mean(0)) / features.std(0)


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


def trial(worlds, arm, seed):
    """Return one user's accuracy after 5 and 25 questions, and their regret at the end."""
    world, questions, prior = arm
    items, space, factors = worlds[world]
    on_factors = np.random.default_rng([2, seed]).normal(size=4) * 0.75
    truth = factors @ (user(seed)[0] if world.startswith("flats") else on_factors)
    slopes = SIGNS[prior] * true_prior(items, seed) if SIGNS[prior] else None

    def utility_for(comparisons):
        return ASKERS[questions](space, comparisons, slopes)

    guesses, held_out = list(interview(utility_for, items, truth, 25, seed)), truth[ASKED:]
    regret = (held_out.max() - held_out[guesses[-1].argmax()]) / truth.std()
    return *(pairwise_accuracy(held_out, guesses[count]) for count in (5, 25)), regret


def world(items, space, truth):
    return items, fit_space(items[:ASKED], space, 6, 0)[0], truth


if __name__ == "__main__":
    flats, (factors, features) = listings(Path(sys.argv[1])), generated_items()
    worlds = {f"flats, {space}": world(flats, space, flats) for space in ("raw", "autoencoder")}
    for space in ("raw", "pca", "autoencoder"):
        worlds[f"generated, {space}"] = world(features, space, factors)
    worlds["generated, the factors"] = world(factors, "raw", factors)
    arms = [(name, "chosen", "no prior") for name in worlds]
    arms += [("flats, raw", questions, "no prior") for questions in ("EUBO", "random")]
    arms += [("flats, raw", "chosen", prior) for prior in ("true ranks", "reversed ranks")]
    results = grid(partial(trial, worlds), arms, range(30))
    print("| | Accuracy at 5 | at 25 | Regret | Each of the three, less the plain arm's |")
    for arm, trials in results.items():
        plain = results[f"{arm[0].partition(',')[0]}, raw", "chosen", "no prior"]
        columns = [*np.transpose(trials), *np.subtract(trials, plain).T]
        print("|", ", ".join(arm), "|", " | ".join(map(interval, columns)), "|")
