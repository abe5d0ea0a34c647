"""Compare a candidate with its baselines and with earlier models, on the same comparisons."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from headwater.records.comparisons import Comparison
from headwater.stats.intervals import (
    Clusters,
    Floats,
    accuracy,
    accuracy_gain,
    auc,
    confidence_against,
)

_EARLIER_MODELS = ("champion", "best")
_MIN_CLUSTERS = 5  # in a slice, for its interval to count


@dataclass(frozen=True)
class Ranked:
    """Comparisons, and the margin by which each scorer ranks each of them as it is labelled."""

    comparisons: Sequence[Comparison]
    margins: Mapping[str, Floats]

    @property
    def clusters(self) -> Clusters:
        return np.unique([c.cluster for c in self.comparisons], return_inverse=True)[1]

    def metrics(self) -> dict[str, float]:
        """Return `accuracy` and `auc` for the candidate, and `<name>.accuracy` etc. for the others.

        The candidate's lead is `gain` over the champion, and else `accuracy_over_<name>`.
        """
        metrics, clusters = {"pairs": float(len(self.comparisons))}, self.clusters
        for name, margins in self.margins.items():
            prefix = "" if name == "candidate" else f"{name}."
            metrics |= accuracy(margins, clusters).named(f"{prefix}accuracy")
            metrics |= auc(margins, clusters).named(f"{prefix}auc")
            if prefix:
                confidence = confidence_against(name)
                lead = accuracy_gain(self.margins["candidate"], margins, clusters, confidence)
                metrics |= lead.named("gain" if name == "champion" else f"accuracy_over_{name}")
        return metrics

    def slices(self) -> list[dict[str, Any]]:
        """Return the accuracies in each source and segment, and in the newest week.

        `fall` is the candidate's largest loss to an earlier model that is too large for chance,
        allowing for the number of slices. It is 0 if there is none.
        """
        found, members = [], list(self._members())
        for kind, name, indices in members:
            margins = {scorer: values[indices] for scorer, values in self.margins.items()}
            clusters = Ranked([self.comparisons[i] for i in indices], margins).clusters
            row: dict[str, Any] = {"kind": kind, "name": name, "pairs": len(indices), "fall": 0.0}
            for scorer, values in margins.items():
                prefix = "" if scorer == "candidate" else f"{scorer}."
                row |= accuracy(values, clusters).named(f"{prefix}accuracy")
                if scorer in _EARLIER_MODELS and clusters.max() + 1 >= _MIN_CLUSTERS:
                    confidence = 1 - 0.05 / len(members)
                    lead = accuracy_gain(margins["candidate"], values, clusters, confidence)
                    if lead.high < 0 and -lead.value > row["fall"]:
                        row |= {"fall": -lead.value, "fall_from": scorer}
            found.append(row)
        return found

    def _members(self) -> Iterator[tuple[str, str, list[int]]]:
        """Yield the kind, name and indices of each slice that is not the whole."""
        origins = [comparison.origin for comparison in self.comparisons]
        newest = max((origin.time for origin in origins if origin.time), default=None)
        indices = defaultdict(list)
        for index, origin in enumerate(origins):
            indices["source", origin.source].append(index)
            if origin.segment is not None:
                indices["segment", origin.segment].append(index)
            if newest and origin.time and newest - origin.time < timedelta(weeks=1):
                indices["week", f"to {newest:%Y-%m-%d}"].append(index)
        for (kind, name), members in sorted(indices.items()):
            if len(members) < len(origins):
                yield kind, name, members
