"""How much say each annotator gets: the one-coin model of Dawid and Skene, fitted by EM.

An annotator is right with a chance of their own, and the best vote weighs them by its log-odds.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import expit, logit

from headwater.curation.features.contrasts import Ballots, Contrast

_PRIOR_RIGHT, _PRIOR_WRONG = 3.0, 1.0  # votes that everyone is credited with
_LEAST = 0.01  # a vote that nobody contradicts still decides
_ROUNDS = 50


def annotator_weights(contrasts: Iterable[Contrast]) -> dict[str | None, float]:
    """None has the weight of an annotator about whom nothing is known."""
    unknown = float(logit(_PRIOR_RIGHT / (_PRIOR_RIGHT + _PRIOR_WRONG)))
    ballots = Ballots.of(dict(enumerate(own for own in contrasts if len(own.votes) > 1)))
    names, who = np.unique([name or "" for name in ballots.annotators], return_inverse=True)
    weights = np.full(len(names), unknown)
    for _ in range(_ROUNDS if len(names) else 0):
        leads = np.bincount(ballots.pairs, weights[who] * ballots.signs)
        right = np.bincount(who, expit(leads[ballots.pairs] * ballots.signs))
        fitted = logit((right + _PRIOR_RIGHT) / (np.bincount(who) + _PRIOR_RIGHT + _PRIOR_WRONG))
        weights = np.where(names == "", unknown, np.maximum(fitted, _LEAST))
    found = {
        str(name): round(float(own), 6) for name, own in zip(names, weights, strict=True) if name
    }
    return {None: round(unknown, 6)} | found
