"""Weigh annotators by their reliability: the one-coin model of Dawid and Skene, fitted by EM.

Each annotator is right with some probability, and the best vote weighs them by its log-odds.
"""

from collections.abc import Iterable

import numpy as np
from scipy.special import expit, logit

from headwater.curation.features.contrasts import Contrast, VoteArrays

_PRIOR_RIGHT, _PRIOR_WRONG = 3.0, 1.0  # votes that everyone is credited with
_MIN_WEIGHT = 0.01  # a vote that nobody contradicts still decides
_ROUNDS = 50


def annotator_weights(contrasts: Iterable[Contrast]) -> dict[str | None, float]:
    """Return each annotator's weight, and under None that of an unknown annotator."""
    unknown = float(logit(_PRIOR_RIGHT / (_PRIOR_RIGHT + _PRIOR_WRONG)))
    ballots = VoteArrays.of(dict(enumerate(pair for pair in contrasts if len(pair.votes) > 1)))
    names, voter = np.unique([name or "" for name in ballots.annotators], return_inverse=True)
    weights = np.full(len(names), unknown)
    for _ in range(_ROUNDS if len(names) else 0):
        leads = np.bincount(ballots.pairs, weights[voter] * ballots.signs)
        right = np.bincount(voter, expit(leads[ballots.pairs] * ballots.signs))
        fitted = logit((right + _PRIOR_RIGHT) / (np.bincount(voter) + _PRIOR_RIGHT + _PRIOR_WRONG))
        weights = np.where(names == "", unknown, np.maximum(fitted, _MIN_WEIGHT))
    by_name = zip(names.tolist(), weights.tolist(), strict=True)
    return {None: round(unknown, 6)} | {name: round(weight, 6) for name, weight in by_name if name}
