"""Manifold calibration beside other ways to add points, under label skew.

    python benchmarks/federated.py

scikit-learn's digits are dealt to five sites with Dirichlet(0.1) shares of each class: all 1,297
training images, or 250 of them. FedAvg runs 30 rounds and is tested on 500 others, over ten seeds.
Every way adds the same number of points beside the same rows. `copies` adds them with no noise.

The arc is a noisy unit half-circle at three sites. It shows how far the new points leave it.
"""

import numpy as np
from sklearn.datasets import load_digits
from trials import grid, interval

from headwater.methods.federated_reward.calibration import SITE_PATCHES, cluster
from headwater.methods.federated_reward.server import Server, in_process
from headwater.methods.federated_reward.settings import FederatedRewardSettings
from headwater.methods.federated_reward.site import Site
from headwater.models.serving.predictions import class_probabilities


def pooled_covariance(parts):
    """Pool a covariance from each site's count, mean and covariance, as in GGEUR (CVPR 2025)."""
    sizes, means = np.array(list(map(len, parts))), np.array([part.mean(0) for part in parts])
    offsets = means - sizes @ means / sizes.sum()
    moments = [
        np.cov(part.T, bias=True) + np.outer(offset, offset)
        for part, offset in zip(parts, offsets, strict=True)
    ]
    return np.average(moments, 0, sizes)


class Copies(Site):
    def augment(self, rows, message):
        return self.points[rows]


class Isotropic(Site):
    def augment(self, rows, message):
        spread = 0.5 * np.sqrt(self.points.var(0).mean())
        return self.points[rows] + spread * self.rng.normal(size=self.points[rows].shape)


class GlobalLinear(Site):
    def augment(self, rows, message):
        new = self.points[rows]
        for label in np.unique(new_labels := self.labels[rows]):
            parts = [
                points[labels == label] for points, labels in self.all_parts if label in labels
            ]
            zero, count = np.zeros(new.shape[1]), (new_labels == label).sum()
            new[new_labels == label] += self.rng.multivariate_normal(
                zero, pooled_covariance(parts), count
            )
        return new


class LocalPca(Site):
    def augment(self, rows, message):
        new = self.points[rows]
        count = min(SITE_PATCHES, len(self.points) // self.settings.min_cluster)
        clusters = cluster(self.points, count)
        for label in np.unique(clusters[rows]):
            members, inside = self.points[clusters == label], clusters[rows] == label
            _, sizes, axes = np.linalg.svd(members - members.mean(0), full_matrices=False)
            steps = (sizes[:, None] * axes)[: self.settings.components] / np.sqrt(len(members))
            new[inside] += self.rng.normal(size=(inside.sum(), len(steps))) @ steps
        return new


METHODS = {
    "none": Site,
    "copies": Copies,
    "isotropic": Isotropic,
    "global linear": GlobalLinear,
    "local PCA": LocalPca,
    "FedMC": Site,
}


def federate(method, parts, classes, **overrides):
    calibration = "none" if method == "none" else "manifold"
    settings = FederatedRewardSettings(
        sites={"a": {"source": "s"}}, calibration=calibration, **overrides
    )
    schema = {"classes": list(range(classes)), "width": parts[0][0].shape[1]}
    sites = {str(n): METHODS[method](part, part, schema, settings) for n, part in enumerate(parts)}
    for site in sites.values():
        site.all_parts = parts
    return Server(in_process(sites), settings, list(sites)).run()[0], sites


def digits_trial(arm, seed):
    (size, method), rng = arm, np.random.default_rng(seed)
    points, labels = (
        array[np.random.default_rng(seed).permutation(1797)]
        for array in load_digits(return_X_y=True)
    )
    shares = rng.dirichlet([0.1] * 5, 10)
    site_of = np.array([rng.choice(5, p=shares[label]) for label in labels[:size]])
    parts = [(points[:size][site_of == site], labels[:size][site_of == site]) for site in range(5)]
    predicted = class_probabilities(
        {"weights": federate(method, parts, 10)[0]}, points[-500:]
    ).argmax(1)
    return np.mean(predicted == labels[-500:])


def arc_trial(method, seed):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, np.pi, (3, 200))
    parts = [
        (np.c_[np.cos(arc), np.sin(arc)] + rng.normal(0, 0.02, (200, 2)), np.zeros(200, int))
        for arc in angles
    ]
    sites = federate(method, parts, 2, rounds=1, components=1)[1]
    return np.mean([abs(np.linalg.norm(site.points[-200:], axis=1) - 1) for site in sites.values()])


if __name__ == "__main__":
    sizes = (1297, 250)
    digits = grid(digits_trial, [(n, method) for n in sizes for method in METHODS], range(10))
    arc = grid(arc_trial, METHODS, range(10))
    for method in METHODS:
        gains = (interval(np.subtract(digits[n, method], digits[n, "none"])) for n in sizes)
        cells = (
            f"{np.mean(digits[n, method]):.3f} | {gain}"
            for n, gain in zip(sizes, gains, strict=True)
        )
        print("|", method, "|", " | ".join(cells), "|", interval(arc[method]), "|")
