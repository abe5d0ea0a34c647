"""Compare a candidate with its baselines and the champion, on the same held-out pairs."""

from collections.abc import Mapping, Sequence

import numpy as np

from headwater.records.examples import Example
from headwater.stats.intervals import Estimate, Floats, accuracy, accuracy_gain, auc


def compare(pairs: Sequence[Example], margins: Mapping[str, Floats]) -> dict[str, float]:
    """Return `accuracy` and `auc` for the candidate, and `<name>.accuracy` etc. for the others.

    Each metric has a `_low` and a `_high`. `gain` is the candidate's accuracy minus the champion's.
    """
    _, clusters = np.unique([pair.origin.opening for pair in pairs], return_inverse=True)
    estimates: dict[str, Estimate] = {}
    for name, values in margins.items():
        prefix = "" if name == "candidate" else f"{name}."
        estimates[f"{prefix}accuracy"] = accuracy(values, clusters)
        estimates[f"{prefix}auc"] = auc(values, clusters)
    if "champion" in margins:
        estimates["gain"] = accuracy_gain(margins["candidate"], margins["champion"], clusters)
    metrics = {"pairs": float(len(pairs))}
    for name, estimate in estimates.items():
        metrics |= estimate.named(name)
    return metrics
