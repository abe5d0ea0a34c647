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

_QUESTIONS = {
    "Does {} matter to them? Answer Yes or No.": ("Yes", "No"),
    "Do they want {} to be higher or lower? Answer Higher or Lower.": ("Higher", "Lower"),
}
_NEUTRAL = "I have no particular wishes."


@dataclass(frozen=True)
class Prior:
    ranks: Floats  # 1 for the feature that matters most
    upward: Floats  # the probability that more of a feature is better

    def slopes(self, items: Floats) -> Floats:
        """Return the expected weights, scaled so that the items' utilities have a spread of 1."""
        weights = (2 * self.upward - 1) / np.sqrt(self.ranks)
        return np.asarray(weights / ((items @ weights).std() or 1))


def prior_from_model(model: LanguageModel, description: str, features: Sequence[str]) -> Prior:
    """Ask a language model whether each feature matters to the person, and in which direction."""
    log_odds, names = [], [feature.replace("_", " ") for feature in features]
    for question, options in _QUESTIONS.items():
        prompts = [
            exchange(f'Someone who is choosing says: "{wishes}"\n{question.format(name)}')
            for wishes in (description, _NEUTRAL)
            for name in names
        ]
        answers = model.option_probabilities(prompts, [options] * len(prompts))
        probabilities = [answer[0] / (sum(answer) or 1) if answer else 0.5 for answer in answers]
        informed, neutral = logit(np.clip(probabilities, 0.02, 0.98)).reshape(2, -1)
        # A small model leans to one answer whatever it is told, so that bias is subtracted.
        is_graded = not set(probabilities) <= {0, 0.5, 1}  # an endpoint gives only its answer
        log_odds.append(informed - neutral if is_graded else informed)
    return Prior(rankdata(-log_odds[0]), expit(log_odds[1]))
