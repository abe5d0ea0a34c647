"""One site. Whatever leaves it is returned by a method that `answer` names."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist
from threadpoolctl import threadpool_limits

from headwater.methods.federated_reward.geometry import (
    Kernel,
    Patches,
    calibrate,
    cluster,
    components,
)
from headwater.methods.federated_reward.settings import FederatedRewardSettings
from headwater.models.serving.predictions import class_chances
from headwater.models.weights import version_of_weights
from headwater.stats.intervals import Clusters, Floats

Message = dict[str, NDArray[Any]]
Labelled = tuple[Floats, Clusters]

_BATCH, _DECAY = 32, 1e-4


def as_bytes(value: Any) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value, sort_keys=True).encode(), np.uint8)


class Site:
    def __init__(
        self,
        train: Labelled,
        test: Labelled,
        inputs: Mapping[str, Any],
        settings: FederatedRewardSettings,
    ) -> None:
        """`inputs` says what its features and classes are."""
        (self.points, self.labels), self._test = train, test
        self.settings, self._inputs, self._classes = settings, inputs, len(inputs["classes"])
        self._distinct = np.unique(self.points, axis=0)
        content = version_of_weights({"points": self.points, "labels": self.labels})
        # The noise is the same each time, so that runs cannot average it away. Its seed stays here.
        self.random = np.random.default_rng(int(content, 16))
        self._contribution = hashlib.sha256(content.encode()).hexdigest()

    def answer(self, question: str, given: Message) -> Message:
        methods = {
            "hello": self._hello,
            "anchors": self._anchors,
            "geometry": self._geometry,
            "calibrate": self._calibrate,
            "train": self._train,
            "test": self._score,
        }
        with threadpool_limits(1):  # so that the bits do not depend on the number of cores
            return {name: np.asarray(own) for name, own in methods[question](given).items()}

    def _hello(self, _: Message) -> dict[str, Any]:
        usable = len(self._distinct) >= self.settings.min_cluster
        about = {"rows": len(self.points) * usable, "contribution": self._contribution}
        return {"about": as_bytes(about | {"inputs": self._inputs})}

    def _anchors(self, _: Message) -> dict[str, Any]:
        some = self._distinct[:: 1 + len(self._distinct) // 500]
        centres = [self._blurred(own) for own in self._clusters(self.settings.basis)]
        return {"centres": centres, "spread": [np.median(pdist(some, "sqeuclidean"))]}

    def _geometry(self, given: Message) -> dict[str, Any]:
        kernel, patches = Kernel(given["gamma"].item()), []
        for own in self._clusters(self.settings.clusters):
            # Components that spanned a small cluster would describe its every row.
            count, wanted = min(self.settings.components, len(own) // 3), self.settings.components
            variances, directions = components(own, given["basis"], kernel, wanted)
            variances[count:], directions[count:] = 0, 0
            patches.append((self._blurred(own), float(len(own)), variances, directions))
        return vars(Patches(*map(np.array, zip(*patches, strict=True))))

    def _calibrate(self, given: Message) -> dict[str, Any]:
        counts = np.bincount(self.labels, minlength=self._classes)
        added = round(self.settings.extra * len(self.labels))
        lacking = np.where(
            counts, ((len(self.labels) + added) / (counts > 0).sum() - counts).clip(0), 0
        )
        chances = (lacking / counts.clip(1))[self.labels]
        seeds = self.random.choice(
            len(self.labels), added, p=chances / chances.sum() if added else None
        )
        self.points = np.vstack([self.points, self.vary(seeds, given)])
        self.labels = np.concatenate([self.labels, self.labels[seeds]])
        return {}

    def vary(self, seeds: Clusters, given: Message) -> Floats:
        """A new point near each of these rows."""
        dictionary = Patches(*(given[name] for name in Patches.__annotations__))
        noise = self.random.normal(size=(len(seeds), dictionary.variances.shape[1]))
        return calibrate(
            self.points[seeds], noise, dictionary, given["basis"], Kernel(given["gamma"].item())
        )

    def _train(self, given: Message) -> dict[str, Any]:
        settings, weights = self.settings, given["weights"].copy()
        points, wanted = (
            (self.points - given["centre"]) * given["scale"],
            np.eye(self._classes)[self.labels],
        )
        for _ in range(settings.epochs):
            order = self.random.permutation(len(points))
            for batch in np.array_split(order, -(-len(order) // _BATCH)):
                errors = (class_chances({"weights": weights}, points[batch]) - wanted[batch]) / len(
                    batch
                )
                slope = np.vstack([points[batch].T @ errors, errors.sum(0)]) + _DECAY * weights
                # The pull is taken implicitly, so that no size of it overshoots.
                pull = settings.learning_rate * settings.proximal
                weights = (weights - settings.learning_rate * slope + pull * given["weights"]) / (
                    1 + pull
                )
        return {"weights": weights}

    def _score(self, given: Message) -> dict[str, Any]:
        """For each class: its held-out rows, and how many of them the model gets right."""
        points, labels = self._test
        right = class_chances(given, points).argmax(1) == labels
        return {
            "counts": [np.bincount(own, minlength=self._classes) for own in (labels, labels[right])]
        }

    def _clusters(self, most: int) -> list[Floats]:
        least, points = self.settings.min_cluster, self._distinct
        found = cluster(points, min(most, len(points) // least))
        large = [points[found == own] for own in np.flatnonzero(np.bincount(found) >= least)]
        return large or [points]

    def _blurred(self, points: Floats) -> Floats:
        spread = self.settings.noise * np.sqrt(self._distinct.var(0).mean())
        return np.asarray(points.mean(0) + spread * self.random.normal(size=points.shape[1]))
