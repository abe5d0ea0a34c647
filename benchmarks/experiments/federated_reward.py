"""Manifold calibration beside other ways to add points, under label and domain skew.

scikit-learn's digits are dealt to five sites. Each draws them in a style of its own, and has 30
images of each of four classes and two of the rest. The test has 500 other images, in every style.
Every way adds the same number of points, around the same rows. The positive control adds real
images of the same classes, in the site's style. The figures are over 20 seeds.
"""

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits
from trials import Outcome, grid, interval

from headwater.methods.federated_reward.server import Server, in_process
from headwater.methods.federated_reward.settings import FederatedRewardSettings
from headwater.methods.federated_reward.site import Site
from headwater.models.serving.predictions import class_probabilities

STYLES = [
    lambda images: images,
    lambda images: ndimage.rotate(images, 20, axes=(1, 2), reshape=False, order=1),
    lambda images: ndimage.rotate(images, -20, axes=(1, 2), reshape=False, order=1),
    lambda images: ndimage.grey_dilation(images, (1, 1, 2)),
    lambda images: ndimage.shift(images, (0, 0.5, 0.5), order=1),
]
ROUNDS, SEEDS = (3, 30), range(20)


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


class GlobalLinear(Site):
    def augment(self, rows, message):
        new, labels = self.points[rows], self.labels[rows]
        for label in np.unique(labels):
            covariance = pooled_covariance([x[y == label] for x, y in self.all_parts])
            zero, count = np.zeros(len(covariance)), (labels == label).sum()
            new[labels == label] += self.rng.multivariate_normal(zero, covariance, count)
        return new


class RealRows(Site):
    def augment(self, rows, message):
        points, labels = self.everything
        return points[[self.rng.choice(np.flatnonzero(labels == n)) for n in self.labels[rows]]]


METHODS = {
    "FedAvg": Site,
    "copies": Copies,
    "global linear": GlobalLinear,
    "FedMC": Site,
    "real rows": RealRows,
}


def in_styles(images, labels, styles=STYLES):
    points = np.vstack([style(images).reshape(len(images), -1) for style in styles])
    return points, np.tile(labels, len(styles))


def trial(arm, seed):
    (rounds, method), rng, digits = arm, np.random.default_rng(seed), load_digits()
    test, train = np.split(rng.permutation(len(digits.target)), [500])
    spare = [iter(train[digits.target[train] == label]) for label in range(10)]
    parts, classes = [], np.tile(rng.permutation(10), 2).reshape(len(STYLES), -1)
    for style, common in zip(STYLES, classes, strict=True):
        rows = [next(spare[n]) for n in range(10) for _ in range(30 if n in common else 2)]
        parts.append(in_styles(digits.images[rows], digits.target[rows], [style]))
    calibration = "none" if method == "FedAvg" else "manifold"
    settings = FederatedRewardSettings(
        sites={"a": {"source": "s"}}, calibration=calibration, rounds=rounds
    )
    schema = {"classes": list(range(10)), "width": 64}
    sites = {str(n): METHODS[method](part, part, schema, settings) for n, part in enumerate(parts)}
    for site, style in zip(sites.values(), STYLES, strict=True):
        site.all_parts = parts
        site.everything = in_styles(digits.images[train], digits.target[train], [style])
    weights = Server(in_process(sites), settings, list(sites)).run()[0]
    points, labels = in_styles(digits.images[test], digits.target[test])
    return np.mean(class_probabilities({"weights": weights}, points).argmax(1) == labels)


def run(_):
    results = grid(trial, [(rounds, method) for rounds in ROUNDS for method in METHODS], SEEDS)
    print("| Rounds | New points | Accuracy | Less FedAvg's | Less FedMC's |")
    for (rounds, method), accuracies in results.items():
        leads = (np.subtract(accuracies, results[rounds, other]) for other in ("FedAvg", "FedMC"))
        print(f"| {rounds} | {method} |", " | ".join(map(interval, [accuracies, *leads])), "|")
    final = {method: results[ROUNDS[-1], method] for method in METHODS}
    return Outcome.paired(final, "FedMC", "global linear", "real rows")
