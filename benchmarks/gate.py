"""Simulate the gate: on candidates that each are a little worse, and on a real gain of 0.05.

    python benchmarks/gate.py

A model ranks a comparison rightly if its skill exceeds the comparison's difficulty plus noise of
its own. `shared` is the share of that variance which all models have in common. The control is the
same gate without the best model, so that a candidate need only match the champion.
"""

import numpy as np
from scipy.stats import norm

from headwater.checks.evidence import GateMetric, quality_condition
from headwater.settings.gate import Gate
from headwater.settings.schema import Checks
from headwater.stats.intervals import Floats, accuracy, accuracy_gain, confidence_against
from headwater.stats.power import GAIN, comparisons_needed

METRIC, MARGIN = GateMetric("accuracy", baseline="length"), Gate().margin
WEEKS, HISTORIES, TRIALS, BEST = 200, 50, 1000, 0.85


class World:
    def __init__(self, pairs: int, shared: float, seed: int, cluster_size: int = 1) -> None:
        self.random, self.shared = np.random.default_rng(seed), shared
        self.clusters = np.arange(pairs) // cluster_size
        self.difficulty = self.noise()

    def noise(self) -> Floats:
        """Draw standard normal values, with a quarter of their variance common to each cluster."""
        of_cluster = self.random.normal(size=self.clusters[-1] + 1)[self.clusters]
        return 0.5 * of_cluster + 0.75**0.5 * self.random.normal(size=len(self.clusters))

    def margins(self, true_accuracy: float) -> Floats:
        noise = self.shared**0.5 * self.difficulty + (1 - self.shared) ** 0.5 * self.noise()
        return norm.ppf(true_accuracy) - noise

    def judge(self, candidate: Floats, others: dict[str, Floats]) -> tuple[bool, bool]:
        """Return whether the gate promotes the candidate, and whether it is then the best."""
        metrics = {"pairs": len(candidate)} | accuracy(candidate, self.clusters).named("accuracy")
        for name, margins in others.items():
            lead = accuracy_gain(candidate, margins, self.clusters, confidence_against(name))
            metrics |= lead.named(METRIC.lead_over(name))
        condition = quality_condition(metrics, METRIC, MARGIN, Checks().min_test_pairs)
        return condition.result == "passed", METRIC.beats_best(metrics)


def largest_fall(world: World, weekly_fall: float, remembers_best: bool) -> float:
    length, champion = world.margins(0.55), world.margins(BEST)
    best, fall = champion, 0.0
    for week in range(1, WEEKS + 1):
        candidate = world.margins(max(BEST - week * weekly_fall, 0.5))
        others = {"length": length, "champion": champion}
        if remembers_best and best is not champion:
            others["best"] = best
        is_promoted, is_best = world.judge(candidate, others)
        if is_promoted:
            champion, best, fall = candidate, candidate if is_best else best, week * weekly_fall
    return fall


def promoted_share(pairs: int, cluster_size: int, shared: float, over_champion: bool) -> float:
    promoted = 0
    for seed in range(TRIALS):
        world = World(pairs, shared, seed, cluster_size)
        others = {"length": world.margins(0.55 if over_champion else 0.65)}
        others |= {"champion": world.margins(0.65)} if over_champion else {}
        promoted += world.judge(world.margins(0.65 + GAIN), others)[0]
    return promoted / TRIALS


if __name__ == "__main__":
    print(f"The champion's largest fall in {HISTORIES} runs of {WEEKS} weeks, margin {MARGIN}")
    for pairs in (300, comparisons_needed([])):
        for shared in (0.5, 0.95):
            for weekly_fall in (0.001, 0.01):
                ours, control = (
                    np.array(
                        [
                            largest_fall(World(pairs, shared, s), weekly_fall, best)
                            for s in range(HISTORIES)
                        ]
                    )
                    for best in (True, False)
                )
                print(
                    f"{pairs:>5} pairs, shared {shared}, {weekly_fall} a week: {ours.max():.3f},"
                    f" past the margin in {(ours > MARGIN + 1e-9).sum()};"
                    f" control {control.max():.3f}, in {(control > MARGIN + 1e-9).sum()}"
                )
    print(f"The share of {TRIALS} gains of {GAIN} that is promoted, at the size that plan asks for")
    for cluster_size in (1, 5):
        pairs = comparisons_needed(["prompt"] * cluster_size)
        for shared in (0.0, 0.5):
            first, later = (
                promoted_share(pairs, cluster_size, shared, over) for over in (False, True)
            )
            print(
                f"{pairs:>5} pairs, {cluster_size} a prompt, shared {shared}:"
                f" {first:.1%} over length, {later:.1%} over a champion"
            )
