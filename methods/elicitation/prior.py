"""A prior over linear utilities, from how a language model ranks the features for a person.

The paper's prior has no direction, so it is right half the time. This one asks which way is better.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit
from scipy.stats import rankdata

from headwater.compute.protocols import LanguageModel
from headwater.records.schema import exchange
from headwater.stats.intervals import Floats

_QUESTION = "{wishes}\n\nGiven that, do I prefer a high {name} or a low {name}?"
_ANSWERS = ("You prefer a high {}.", "You prefer a low {}.", "You did not say.")
_NEUTRAL = "I have no particular wishes."
# Generated tests of the model: two opposite wishes, for more and for less of a feature.
_TESTS = {
    "top speed": ("My car must be fast.", "My car must be slow."),
    "noise level": ("I like a loud engine.", "I like a quiet engine."),
    "commuting time": ("I want to work far from home.", "I want to work close to home."),
    "weight": ("I need a heavy table.", "I need a light table."),
    "screen size": ("I need a big display.", "I need a tiny display."),
    "temperature": ("I want somewhere warm.", "I want somewhere cool."),
    "rainfall": ("I want somewhere wet.", "I want somewhere dry."),
    "number of tourists": ("I love crowded resorts.", "I love deserted resorts."),
    "sugar content": ("I like my wine sweet.", "I like my wine sour."),
    "age": ("I want an antique clock.", "I want a brand-new clock."),
    "number of pages": ("I want a thick book.", "I want a slim book."),
    "cost": ("I want a luxury hotel.", "I want a budget hotel."),
}
MIN_READING_SCORE = 1 / 3


@dataclass(frozen=True)
class Prior:
    ranks: Floats  # 1 for the feature that matters most
    upward: Floats  # the probability that more of a feature is better

    def slopes(self, items: Floats) -> Floats:
        """Return the expected weights, scaled so that the items' utilities have a spread of 1."""
        weights = (2 * self.upward - 1) / np.sqrt(self.ranks)
        return np.asarray(weights / ((items @ weights).std() or 1))


def prior_from_model(model: LanguageModel, description: str, features: Sequence[str]) -> Prior:
    """Ask a language model which way the person wants each feature, and rank by its certainty."""
    names = [feature.replace("_", " ") for feature in features]
    prompts = [
        exchange(_QUESTION.format(wishes=wishes, name=name))
        for wishes in (description, _NEUTRAL)
        for name in names
    ]
    options = [[answer.format(name) for answer in _ANSWERS] for name in names] * 2
    answers = model.option_probabilities(prompts, options)
    chances = (answer[:2] if answer else [0, 0] for answer in answers)
    probabilities = [high / (high + low) if high + low else 0.5 for high, low in chances]
    informed, neutral = logit(np.clip(probabilities, 1e-3, 1 - 1e-3)).reshape(2, -1)
    # A model leans to one answer whatever it is told, so that bias is subtracted.
    is_graded = not set(probabilities) <= {0, 0.5, 1}  # an endpoint gives only its answer
    leads = informed - neutral if is_graded else informed
    return Prior(rankdata(-np.abs(leads)), expit(leads))


def reading_score(model: LanguageModel) -> float:
    """Return how far opposite test wishes move the model's answer: 0 by chance, and 1 at best."""
    moves = []
    for feature, wishes in _TESTS.items():
        more, less = (prior_from_model(model, wish, [feature]).upward.item() for wish in wishes)
        moves.append(more - less)
    return float(np.mean(moves))
