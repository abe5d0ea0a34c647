"""Choose the linear reward model's penalties by cross-validation, and fit it.

The simplest candidate is length alone. Style, and then the embedding, come in only as far as they
lower the loss on prompts that the fit has not seen. The choice depends on the present rows alone,
so after an erasure it is the one that a project without the erased rows would make.
"""

import math
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from headwater.models.reward.bradley_terry import Observations, fit, out_of_fold
from headwater.models.reward.features import NAMED
from headwater.models.weights import Tensors
from headwater.stats.intervals import Floats

_LENGTH_PENALTY = 0.1
_PENALTIES = (math.inf, 100.0, 10.0, 3.0, 1.0)  # from the simplest model on, which wins a tie


@dataclass(frozen=True)
class Selection:
    tensors: Tensors
    margins: Floats  # of each observation, out of fold
    penalties: dict[str, float]  # of the groups of features that are used


def select(observed: Observations, embedding_penalty: float | None = None) -> Selection:
    """Fit the model that cross-validates best. `embedding_penalty` fixes that one penalty."""
    margins: dict[tuple[float, float], Floats] = {}

    def penalties(style: float, embedding: float) -> Floats:
        counts = [observed.width - len(NAMED), 1, len(NAMED) - 1]
        return np.repeat([embedding, _LENGTH_PENALTY, style], counts)

    def loss(*choice: float) -> float:
        style, embedding = choice
        if choice not in margins:
            margins[style, embedding] = out_of_fold(observed, penalties(style, embedding))
        return float(observed.weights @ np.logaddexp(0, -margins[style, embedding]))

    with threadpool_limits(1):  # so that the bits do not depend on the number of cores
        style = min(_PENALTIES, key=lambda penalty: loss(penalty, math.inf))
        candidates = [embedding_penalty] if embedding_penalty else _PENALTIES
        embedding = min(candidates, key=lambda penalty: loss(style, penalty))
        weights = fit(observed, penalties(style, embedding))[: observed.width]
    chosen = {"style": style, "embedding": embedding}
    used = {group: penalty for group, penalty in chosen.items() if penalty < math.inf}
    return Selection({"weights": weights.astype(np.float32)}, margins[style, embedding], used)
