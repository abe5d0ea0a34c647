"""A linear Bradley-Terry model: P(chosen beats rejected) = sigmoid(w . (chosen - rejected)).

A reply's features are its embedding, its log length, and its similarity to the last user message.
None is scaled by a statistic of the data, so a row's features depend on that row alone.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from headwater.models.weights import Tensors
from headwater.records.examples import Example
from headwater.records.schema import question_text, reply_text
from headwater.stats.intervals import Clusters, Floats
from headwater.storage.cache import Owners

Embed = Callable[[Sequence[str], Owners], NDArray[np.float32]]

WEIGHTS_FILE = "reward.safetensors"


def features(examples: Sequence[Example], embed: Embed) -> Floats:
    """Return the [examples, sides, width + 2] features of each reply."""
    sides = [side for example in examples for side in example.sides]
    reply_texts = [reply_text(reply) for _, reply in sides]
    texts = reply_texts + [question_text(prompt) for prompt, _ in sides]
    owners = [example.origin.owners for example in examples for _ in example.sides] * 2
    replies, questions = np.split(embed(texts, owners).astype(np.float64), 2)
    lengths = np.log1p([len(text) for text in reply_texts])
    columns = np.column_stack([replies, lengths, (replies * questions).sum(1)])
    return columns.reshape(len(examples), -1, columns.shape[1])


def fit(differences: Floats, l2: float) -> Tensors:
    """Minimize the summed negative log-likelihood plus l2 / 2 times the squared norm."""
    # Each pair enters in both orders, which gives the classifier two classes and doubles the loss.
    model = LogisticRegression(C=0.5 / l2, fit_intercept=False, tol=1e-8, max_iter=2000)
    with threadpool_limits(1):  # so that the bits do not depend on the number of cores
        model.fit(np.vstack([differences, -differences]), np.repeat([1, 0], len(differences)))
    return {"weights": model.coef_[0].astype(np.float32)}


def out_of_fold(differences: Floats, folds: Clusters, l2: float) -> Floats:
    """Return each pair's margin under a model that was fitted without the pair's fold."""
    margins = np.zeros(len(differences))
    for fold in np.unique(folds):
        if not (inside := folds == fold).all():
            margins[inside] = rewards(fit(differences[~inside], l2), differences[inside])
    return margins


def rewards(weights: Tensors, features: Floats) -> Floats:
    return np.asarray((features * weights["weights"]).sum(-1))


def save(weights: Tensors, folder: Path) -> None:
    save_file(dict(weights), folder / WEIGHTS_FILE)


def load(folder: Path) -> Tensors:
    return load_file(folder / WEIGHTS_FILE)
