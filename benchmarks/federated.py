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

from headwater.methods.federated_reward.geometry import cluster
from headwater.methods.federated_reward.server import Server, in_process
from headwater.methods.federated_reward.settings import FederatedRewardSettings
from headwater.methods.federated_reward.site import Site
from headwater.models.serving.predictions import class_chances


def pooled_covariance(parts):
    """From each site's count, mean and covariance alone, as in GGEUR (CVPR 2025)."""
    sizes, means = np.array(list(map(len, parts))), np.array([own.mean(0) for own in parts])
    offsets = means - sizes @ means / sizes.sum()
    each = [
        np.cov(own.T, bias=True) + np.outer(by, by) for own, by in zip(parts, offsets, strict=True)
    ]
    return np.average(each, 0, sizes)


class Copies(Site):
    def vary(self, seeds, given):
        return self.points[seeds]


class Isotropic(Site):
    def vary(self, seeds, given):
        spread = 0.5 * np.sqrt(self.points.var(0).mean())
        return self.points[seeds] + spread * self.random.normal(size=self.points[seeds].shape)


class GlobalLinear(Site):
    def vary(self, seeds, given):
        new = self.points[seeds]
        for label in np.unique(own := self.labels[seeds]):
            parts = [points[labels == label] for points, labels in self.everyone if label in labels]
            zero, count = np.zeros(new.shape[1]), (own == label).sum()
            new[own == label] += self.random.multivariate_normal(
                zero, pooled_covariance(parts), count
            )
        return new


class LocalPca(Site):
    def vary(self, seeds, given):
        new = self.points[seeds]
        found = cluster(
            self.points, min(self.settings.clusters, len(self.points) // self.settings.min_cluster)
        )
        for at in np.unique(found[seeds]):
            own, inside = self.points[found == at], found[seeds] == at
            _, sizes, axes = np.linalg.svd(own - own.mean(0), full_matrices=False)
            steps = (sizes[:, None] * axes)[: self.settings.components] / np.sqrt(len(own))
            new[inside] += self.random.normal(size=(inside.sum(), len(steps))) @ steps
        return new


WAYS = {
    "none": Site,
    "copies": Copies,
    "isotropic": Isotropic,
    "global linear": GlobalLinear,
    "local PCA": LocalPca,
    "FedMC": Site,
}


def federate(way, parts, classes, **given):
    calibration = "none" if way == "none" else "manifold"
    settings = FederatedRewardSettings(
        sites={"a": {"source": "s"}}, calibration=calibration, **given
    )
    inputs = {"classes": list(range(classes)), "width": parts[0][0].shape[1]}
    sites = {str(at): WAYS[way](own, own, inputs, settings) for at, own in enumerate(parts)}
    for site in sites.values():
        site.everyone = parts
    return Server(in_process(sites), settings, list(sites)).run()[0], sites


def on_digits(arm, seed):
    (size, way), random = arm, np.random.default_rng(seed)
    points, labels = (
        own[np.random.default_rng(seed).permutation(1797)] for own in load_digits(return_X_y=True)
    )
    shares = random.dirichlet([0.1] * 5, 10)
    site_of = np.array([random.choice(5, p=shares[own]) for own in labels[:size]])
    parts = [(points[:size][site_of == at], labels[:size][site_of == at]) for at in range(5)]
    said = class_chances({"weights": federate(way, parts, 10)[0]}, points[-500:]).argmax(1)
    return np.mean(said == labels[-500:])


def on_the_arc(way, seed):
    random = np.random.default_rng(seed)
    angles = random.uniform(0, np.pi, (3, 200))
    parts = [
        (np.c_[np.cos(own), np.sin(own)] + random.normal(0, 0.02, (200, 2)), np.zeros(200, int))
        for own in angles
    ]
    sites = federate(way, parts, 2, rounds=1, components=1)[1]
    return np.mean([abs(np.linalg.norm(own.points[-200:], axis=1) - 1) for own in sites.values()])


if __name__ == "__main__":
    sizes = (1297, 250)
    digits, arc = (
        grid(on_digits, [(n, way) for n in sizes for way in WAYS], range(10)),
        grid(on_the_arc, WAYS, range(10)),
    )
    for way in WAYS:
        gains = (interval(np.subtract(digits[n, way], digits[n, "none"])) for n in sizes)
        cells = (
            f"{np.mean(digits[n, way]):.3f} | {gain}" for n, gain in zip(sizes, gains, strict=True)
        )
        print("|", way, "|", " | ".join(cells), "|", interval(arc[way]), "|")
