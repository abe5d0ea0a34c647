"""An allocation's loss falls as 1/n, while the error of its estimates falls only as 1/sqrt(n).

    python benchmarks/allocation.py path/to/trials

As in the paper's code, the truth is each group's effect in the whole trial, scaled to [0, 1], and a
sample is a coin with that chance. The last part is harder: real people, half to choose and half to
score. The budget is three groups in ten.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from headwater.methods.allocation.choice import choose
from headwater.methods.allocation.effects import Segment, estimate, read_units
from headwater.methods.allocation.settings import AllocationSettings
from headwater.stats.intervals import mean

TRIALS = {
    "star_kindergarten.csv": AllocationSettings(
        segment_field="school",
        treated_field="class_type",
        treated="small",
        control="regular",
        outcome_field=["read", "math"],
    ),
    "nsw.csv": AllocationSettings(segment_field="age", treated_field="treat", outcome_field="re78"),
}
SAMPLES = [25, 100, 400, 1600]
REPEATS = 2000


def simulate(segments: list[Segment], budget: int) -> None:
    effects, draw = np.array([own.effect for own in segments]), np.random.default_rng(0)
    truth = (effects - effects.min()) / np.ptp(effects)
    best, rows = np.sort(truth)[-budget:].sum(), []
    for n in SAMPLES:
        estimates = draw.binomial(n, truth, (REPEATS, len(truth))) / n
        losses = mean(
            np.array(
                [
                    1 - np.sort(truth[choose(own, seed)[:budget]]).sum() / best
                    for seed, own in enumerate(estimates)
                ]
            )
        )
        rows.append([losses.value, np.abs(estimates - truth).mean()])
        print(
            f"  n = {n:<5} loss {losses.value:.5f} ({losses.low:.5f} to {losses.high:.5f})"
            f"  error {rows[-1][1]:.4f}"
        )
    # With few groups the errors soon become smaller than the gap at the cut, and nothing is lost.
    some = np.array(rows)[:, 0] > 0
    slopes = np.polyfit(np.log(SAMPLES)[some], np.log(np.array(rows)[some]), 1)[0]
    print(f"  Slopes against n, on log axes: loss {slopes[0]:.2f}, error {slopes[1]:.2f}")
    unscaled = 1 - effects.mean() * budget / np.sort(effects)[-budget:].sum()
    print(f"  Loss at random: {1 - truth.mean() * budget / best:.2f}, or {unscaled:.2f} unscaled")


def split_in_half(units: list) -> None:
    values = []
    for seed in range(200):
        sides = np.random.default_rng(seed).integers(2, size=len(units))
        first, second = (
            {
                own.name: own.effect
                for own in estimate(
                    [u for u, s in zip(units, sides, strict=True) if s == half], False, 2
                )[0]
            }
            for half in (0, 1)
        )
        guessed, scored = np.array(
            [[first[name], second[name]] for name in first if name in second]
        ).T
        values.append(
            [scored[choose(guessed, seed)[: round(0.3 * len(scored))]].mean(), scored.mean()]
        )
    for name, own in zip(
        ("Chosen on the other half", "At random"), np.array(values).T, strict=True
    ):
        low, high = np.quantile(own, [0.025, 0.975])
        print(f"  {name}: mean effect {own.mean():,.1f} ({low:,.1f} to {high:,.1f} over splits)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, settings in TRIALS.items():
        units = list(read_units(parser.parse_args().folder / name, settings, Counter()))
        segments, _ = estimate(units, paired=False, min_rows=settings.min_rows)
        budget = round(0.3 * len(segments))
        print(f"{name}: {budget} of {len(segments)} groups, by {settings.segment_field}")
        simulate(segments, budget)
        split_in_half(units)
