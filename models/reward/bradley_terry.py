"""A linear Bradley-Terry model: P(chosen beats rejected) = sigmoid(w . (chosen - rejected)).

A rating is a comparison with a threshold: P(good) = sigmoid(w . reply - threshold). Pairs and
ratings share `w`, and each source has its own thresholds, since some people are harder to please.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import LogisticRegression

from headwater.hashing import digest
from headwater.models.weights import Tensors
from headwater.records.comparisons import by_source
from headwater.records.examples import Example, Pair, Reply
from headwater.stats.intervals import Clusters, Floats

WEIGHTS_FILE = "reward.safetensors"

_FOLDS = 5
_THRESHOLD_PENALTY = 0.01


@dataclass(frozen=True)
class Observations:
    """One row for each judgement, signed so that a right model gives it a positive margin."""

    rows: Floats  # [judgements, features + thresholds]
    weights: Floats
    folds: Clusters  # by opening prompt, so that no row's fold depends on another row
    examples: Sequence[Example]
    thresholds: int = 0

    @property
    def width(self) -> int:
        return int(self.rows.shape[1]) - self.thresholds

    def only(self, kept: NDArray[np.bool_]) -> "Observations":
        return Observations(
            self.rows[kept], self.weights[kept], self.folds[kept], (), self.thresholds
        )


def observe(
    pairs: Sequence[Pair],
    replies: Sequence[Reply],
    features: Callable[[Sequence[Example]], Floats],
    source_weights: Mapping[str, float],
    seed: int,
) -> Observations | None:
    """Turn pairs and ratings into observations, or return None if they hold no judgement."""
    splits = [(group, passes) for group in by_source(replies) for passes in _thresholds(group)]
    blocks, examples, shares = [], list[Example](pairs), [1.0] * len(pairs)
    if pairs:
        both = features(pairs)
        blocks.append(np.pad(both[:, 0] - both[:, 1], [(0, 0), (0, len(splits))]))
    for number, (group, passes) in enumerate(splits):
        threshold = np.tile(-np.eye(len(splits))[number], (len(group), 1))
        signs = np.where(passes, 1.0, -1.0)[:, None]
        blocks.append(signs * np.hstack([features(group)[:, 0], threshold]))
        examples += group
        shares += [1 / sum(other is group for other, _ in splits)] * len(group)
    if not blocks:
        return None
    weights = np.array(shares) * [source_weights.get(e.origin.source, 1.0) for e in examples]
    folds = np.array([int(digest([seed, e.origin.opening]), 16) % _FOLDS for e in examples])
    return Observations(np.vstack(blocks), weights, folds, examples, len(splits))


def fit(observed: Observations, penalties: Floats) -> Floats:
    """Minimize the weighted negative log-likelihood plus sum(penalties * w ** 2) / 2.

    An infinite penalty leaves a feature out. The thresholds follow the features' weights.
    """
    scales = np.append(penalties, [_THRESHOLD_PENALTY] * observed.thresholds) ** -0.5
    used, weights = scales > 0, np.zeros(len(scales))
    # The classifier needs two classes. A row of zeros in the other one does not move the optimum.
    rows = np.pad(observed.rows[:, used] * scales[used], [(0, 1), (0, 0)])
    labels = np.arange(len(rows)) < len(observed.rows)
    model = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-8)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Line search of Newton")  # L-BFGS then finishes the fit
        model.fit(rows, labels, np.append(observed.weights, 1))
    weights[used] = model.coef_[0] * scales[used]
    return weights


def out_of_fold(observed: Observations, penalties: Floats) -> Floats:
    """Return each observation's margin under a model that was fitted without its fold."""
    margins = np.zeros(len(observed.rows))
    for fold in np.unique(observed.folds):
        if not (inside := observed.folds == fold).all():
            margins[inside] = observed.rows[inside] @ fit(observed.only(~inside), penalties)
    return margins


def rewards(weights: Tensors, features: Floats) -> Floats:
    """Score replies. An older model has weights for the first features alone."""
    return np.asarray((features[..., : len(weights["weights"])] * weights["weights"]).sum(-1))


def save(weights: Tensors, folder: Path) -> None:
    save_file(dict(weights), folder / WEIGHTS_FILE)


def load(folder: Path) -> Tensors:
    return load_file(folder / WEIGHTS_FILE)


def _thresholds(replies: Sequence[Reply]) -> list[tuple[bool, ...]]:
    """Say which replies pass each threshold that parts them. Unrated lies between bad and good."""
    not_bad = tuple(reply.good is not False for reply in replies)
    good = tuple(reply.good is True for reply in replies)
    return [passes for passes in dict.fromkeys([not_bad, good]) if len(set(passes)) == 2]
