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
from headwater.records import Message, Pair
from headwater.statistics import Floats

Embed = Callable[[Sequence[str]], NDArray[np.float32]]

WEIGHTS_FILE = "reward.safetensors"


def reply_text(side: Sequence[Message]) -> str:
    said = (m["content"] + (m.get("tool_calls") or "") for m in side if m["role"] == "assistant")
    return "\n".join(said)


def length_differences(pairs: Sequence[Pair]) -> Floats:
    lengths = [[len(reply_text(pair.chosen)), len(reply_text(pair.rejected))] for pair in pairs]
    logs = np.log1p(np.array(lengths, np.float64).reshape(-1, 2))
    return np.asarray(logs[:, 0] - logs[:, 1])


def feature_differences(pairs: Sequence[Pair], embed: Embed) -> Floats:
    """[pairs, width + 2]: the chosen reply's features less the rejected one's."""
    texts = [reply_text(pair.chosen) for pair in pairs] + [reply_text(p.rejected) for p in pairs]
    texts += [[m["content"] for m in pair.prompt if m["role"] == "user"][-1] for pair in pairs]
    chosen, rejected, question = np.split(embed(texts).astype(np.float64), 3)
    difference = chosen - rejected
    return np.column_stack([difference, length_differences(pairs), (difference * question).sum(1)])


def fit(differences: Floats, l2: float) -> Tensors:
    """Minimize the summed negative log-likelihood plus l2 / 2 times the squared norm."""
    # Each pair enters in both orders, which gives the classifier two classes and doubles the loss.
    model = LogisticRegression(C=0.5 / l2, fit_intercept=False, tol=1e-8, max_iter=2000)
    with threadpool_limits(1):  # so that the bits do not depend on the number of cores
        model.fit(np.vstack([differences, -differences]), np.repeat([1, 0], len(differences)))
    return {"weights": model.coef_[0].astype(np.float32)}


def margins(weights: Tensors, differences: Floats) -> Floats:
    return np.asarray((differences * weights["weights"]).sum(1))


def save(weights: Tensors, folder: Path) -> None:
    save_file(dict(weights), folder / WEIGHTS_FILE)


def load(folder: Path) -> Tensors:
    return load_file(folder / WEIGHTS_FILE)
