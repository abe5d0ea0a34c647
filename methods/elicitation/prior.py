"""A prior over linear utilities, from how a language model ranks the features for a person.

The paper's has no direction, so it is right half the time. This one also asks which way is better.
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
_NOTHING = "I have no particular wishes."


@dataclass(frozen=True)
class Prior:
    ranks: Floats  # 1 for the feature that matters most
    upward: Floats  # the chance that more of it is better

    def draw(self, count: int, random: np.random.Generator) -> Floats:
        """[count, features], on standardized features."""
        sizes = np.abs(random.normal(size=(count, len(self.ranks)))) / np.sqrt(self.ranks)
        signs = np.where(random.random(sizes.shape) < self.upward, 1, -1)
        return np.asarray(signs * sizes / sizes.sum(1, keepdims=True))


def ask_for_a_prior(model: LanguageModel, description: str, features: Sequence[str]) -> Prior:
    """A small model leans to one answer whatever is said, so its answer to nothing is taken off."""
    leanings = []
    for question, options in _QUESTIONS.items():
        asked = [
            exchange(
                f'Someone who is choosing says: "{said}"\n'
                + question.format(name.replace("_", " "))
            )
            for said in (description, _NOTHING)
            for name in features
        ]
        chances = [
            own[0] / (sum(own) or 1) if own else 0.5
            for own in model.chances(asked, [options] * len(asked))
        ]
        told, untold = logit(np.clip(chances, 0.02, 0.98)).reshape(2, -1)
        is_graded = not set(chances) <= {0, 0.5, 1}  # an endpoint gives only its answer
        leanings.append(told - untold * is_graded)
    return Prior(rankdata(-leanings[0]), expit(leanings[1]))
