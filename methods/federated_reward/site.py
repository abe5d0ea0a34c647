"""A site's side of the protocol. Everything that leaves a site is returned by `Site.answer`."""

import hashlib
import json
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist
from threadpoolctl import threadpool_limits

from headwater.methods.federated_reward import calibration
from headwater.methods.federated_reward.calibration import Patches, RbfKernel
from headwater.methods.federated_reward.settings import FederatedRewardSettings
from headwater.models.serving.predictions import class_probabilities
from headwater.models.weights import version_of_weights
from headwater.stats.intervals import Clusters, Floats

Message = dict[str, NDArray[Any]]
Split = tuple[Floats, Clusters]  # points and their labels

_ADDED_PER_ROW = 1.0  # new points, for each real one
_BATCH_SIZE, _WEIGHT_DECAY = 32, 1e-4


class Site:
    """Holds one site's rows and answers the server. `schema` describes its features and classes."""

    def __init__(
        self, train: Split, test: Split, schema: dict[str, Any], settings: FederatedRewardSettings
    ) -> None:
        (self.points, self.labels), self._test = train, test
        self.settings, self._schema, self._classes = settings, schema, len(schema["classes"])
        self._distinct = np.unique(self.points, axis=0)
        content = version_of_weights({"points": self.points, "labels": self.labels})
        # The noise is the same each time, so that runs cannot average it away. Its seed stays here.
        self.rng = np.random.default_rng(int(content, 16))
        self._contribution = hashlib.sha256(content.encode()).hexdigest()

    def answer(self, question: str, message: Message) -> Message:
        handler = {
            "hello": self._hello,
            "anchors": self._anchors,
            "geometry": self._geometry,
            "calibrate": self._calibrate,
            "train": self._train,
            "test": self._evaluate,
        }[question]
        with threadpool_limits(1):  # so that the bits do not depend on the number of cores
            return {name: np.asarray(value) for name, value in handler(message).items()}

    def _hello(self, _: Message) -> dict[str, Any]:
        rows = len(self.points) if len(self._distinct) >= self.settings.min_cluster else 0
        about = {"rows": rows, "contribution": self._contribution, "inputs": self._schema}
        return {"about": np.frombuffer(json.dumps(about, sort_keys=True).encode(), np.uint8)}

    def _anchors(self, _: Message) -> dict[str, Any]:
        sample = self._distinct[:: 1 + len(self._distinct) // 500]
        centres = list(map(self._noisy_centre, self._clusters(calibration.BASIS_POINTS)))
        return {"centres": centres, "spread": [np.median(pdist(sample, "sqeuclidean"))]}

    def _geometry(self, message: Message) -> dict[str, Any]:
        kernel, rank, patches = RbfKernel(message["gamma"].item()), self.settings.components, []
        for points in self._clusters(calibration.SITE_PATCHES):
            variances, directions = calibration.kernel_pca(points, message["basis"], kernel, rank)
            # Components that spanned a small cluster would describe its every row.
            variances[len(points) // 3 :] = directions[len(points) // 3 :] = 0
            patches.append((self._noisy_centre(points), float(len(points)), variances, directions))
        return vars(Patches(*map(np.array, zip(*patches, strict=True))))

    def _calibrate(self, message: Message) -> dict[str, Any]:
        """Add new points near real ones, drawn so as to even out the site's classes."""
        size, counts = len(self.labels), np.bincount(self.labels, minlength=self._classes)
        added = round(_ADDED_PER_ROW * size)
        shortfall = np.where(counts, ((size + added) / (counts > 0).sum() - counts).clip(0), 0)
        odds = (shortfall / counts.clip(1))[self.labels]
        rows = self.rng.choice(size, added, p=odds / odds.sum() if added else None)
        self.points = np.vstack([self.points, self.augment(rows, message)])
        self.labels = np.concatenate([self.labels, self.labels[rows]])
        return {}

    def augment(self, rows: Clusters, message: Message) -> Floats:
        """Return a new point near each of these rows."""
        dictionary = Patches(*(message[name] for name in Patches.__annotations__))
        noise = self.rng.normal(size=(len(rows), dictionary.variances.shape[1]))
        kernel = RbfKernel(message["gamma"].item())
        return calibration.calibrate(self.points[rows], noise, dictionary, message["basis"], kernel)

    def _train(self, message: Message) -> dict[str, Any]:
        """Train the shared softmax classifier on this site's points, for one round."""
        weights, rate = message["weights"].copy(), self.settings.learning_rate
        points = (self.points - message["centre"]) * message["scale"]
        targets, pull = np.eye(self._classes)[self.labels], rate * self.settings.proximal
        for _ in range(self.settings.epochs):
            order = self.rng.permutation(len(points))
            for batch in np.array_split(order, ceil(len(order) / _BATCH_SIZE)):
                probabilities = class_probabilities({"weights": weights}, points[batch])
                errors = (probabilities - targets[batch]) / len(batch)
                gradient = np.vstack([points[batch].T @ errors, errors.sum(0)])
                gradient += _WEIGHT_DECAY * weights
                # FedProx's pull is an implicit step, so that no size of it overshoots.
                weights = (weights - rate * gradient + pull * message["weights"]) / (1 + pull)
        return {"weights": weights}

    def _evaluate(self, message: Message) -> dict[str, Any]:
        """Count each class's held-out rows, and how many of them the model gets right."""
        points, labels = self._test
        correct = labels[class_probabilities(message, points).argmax(1) == labels]
        return {"counts": [np.bincount(y, minlength=self._classes) for y in (labels, correct)]}

    def _clusters(self, limit: int) -> list[Floats]:
        """Return up to `limit` clusters of distinct rows, none smaller than `min_cluster`."""
        min_size, points = self.settings.min_cluster, self._distinct
        labels = calibration.cluster(points, min(limit, len(points) // min_size))
        large = np.flatnonzero(np.bincount(labels) >= min_size)
        return [points[labels == label] for label in large] or [points]

    def _noisy_centre(self, points: Floats) -> Floats:
        spread = self.settings.noise * np.sqrt(self._distinct.var(0).mean())
        return np.asarray(points.mean(0) + spread * self.rng.normal(size=points.shape[1]))
