"""An allocation's loss falls as 1/n, while the error of its estimates falls only as 1/sqrt(n).

As in the paper's code, the truth is each group's effect in the whole trial, scaled to [0, 1], and a
sample is a coin with that chance. The last part is harder: real people, half to choose and half to
score. The budget is three groups in ten.
"""

from collections import Counter
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from trials import Outcome, interval

from headwater.methods.allocation.effects import Segment, estimate, read_units
from headwater.methods.allocation.selection import allocate, rank
from headwater.methods.allocation.settings import AllocationSettings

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
REPEATS, BATCHES = 2000, 10  # each batch of repeats gives one slope


def simulate(segments: list[Segment], budget: int) -> Outcome:
    """Measure the value lost, and the estimates' error, with n coin flips for each group."""
    effects, rng = np.array([segment.effect for segment in segments]), np.random.default_rng(0)
    truth = (effects - effects.min()) / np.ptp(effects)
    best, by_size = np.sort(truth)[-budget:].sum(), []
    for n in SAMPLES:
        estimates = rng.binomial(n, truth, (REPEATS, len(truth))) / n
        choices = (rank(repeat, seed)[:budget] for seed, repeat in enumerate(estimates))
        losses = [1 - np.sort(truth[chosen]).sum() / best for chosen in choices]
        by_size.append([losses, errors := np.abs(estimates - truth).mean(1)])
        print(f"  n = {n:<5} loss {interval(losses, 5)}  error {errors.mean():.4f}")
    means = np.reshape(by_size, (len(SAMPLES), 2, BATCHES, -1)).mean(-1)
    # With few groups the errors soon become smaller than the gap at the cut, and nothing is lost.
    has_loss = means[:, 0].all(1)
    rates = {
        name: -np.polyfit(np.log(SAMPLES)[has_loss], np.log(means[has_loss, index]), 1)[0]
        for index, name in enumerate(["the allocation's loss", "the estimates' error"])
    }
    print(
        "  Slopes on log axes:", *(f"{name} {interval(-rate, 2)}" for name, rate in rates.items())
    )
    unscaled = 1 - effects.mean() * budget / np.sort(effects)[-budget:].sum()
    print(f"  Loss at random: {1 - truth.mean() * budget / best:.2f}, or {unscaled:.2f} unscaled")
    return Outcome.paired(rates, *rates)


def flexible_budget(segments: list[Segment], budget: int) -> None:
    """Print how many samples keep the loss under 1% in 19 trials of 20, at each of two budgets."""
    effects, rng = np.array([segment.effect for segment in segments]), np.random.default_rng(0)
    truth, needed = (effects - effects.min()) / np.ptp(effects), {}
    best, settings = np.sort(truth)[::-1].cumsum(), AllocationSettings(budget=budget)
    for n in (round(25 * 1.1**step) for step in range(50)):
        losses = {"fixed": [], "suggested": []}
        for seed, means in enumerate(rng.binomial(n, truth, (400, len(truth))) / n):
            errors = np.sqrt((means * (1 - means)).clip(1 / n) / n)
            sampled = [
                replace(segment, effect=effect, standard_error=error)
                for segment, effect, error in zip(segments, means, errors, strict=True)
            ]
            suggested = allocate(sampled, settings, seed)[0]["suggested_budget"]
            for name, size in {"fixed": budget, "suggested": suggested}.items():
                losses[name].append(1 - truth[rank(means, seed)[:size]].sum() / best[size - 1])
        needed = {name: n for name in losses if np.quantile(losses[name], 0.95) < 0.01} | needed
        if len(needed) == len(losses):
            break
    print("  Samples for each group, by budget:", needed)


def split_in_half(units: list) -> None:
    """Choose groups on a random half of the people, and print their effect on the other half."""

    def effects_among(mask: np.ndarray) -> dict[str, float]:
        segments, _ = estimate(compress(units, mask), paired=False, min_rows=2)
        return {segment.name: segment.effect for segment in segments}

    chosen, everyone = [], []
    for seed in range(200):
        halves = np.random.default_rng(seed).integers(2, size=len(units))
        first, second = effects_among(halves == 0), effects_among(halves == 1)
        train, test = np.array([[first[name], second[name]] for name in first if name in second]).T
        chosen.append(test[rank(train, seed)[: round(0.3 * len(test))]].mean())
        everyone.append(test.mean())
    for name, means in {"Chosen on the other half": chosen, "At random": everyone}.items():
        low, high = np.quantile(means, [0.025, 0.975])
        effect = np.mean(means)
        print(f"  {name}: mean effect {effect:,.1f} ({low:,.1f} to {high:,.1f} over splits)")


def study(file: Path) -> Outcome:
    settings = TRIALS[file.name]
    units = list(read_units(file, settings, Counter()))
    segments, _ = estimate(units, paired=False, min_rows=settings.min_rows)
    budget = round(0.3 * len(segments))
    print(f"{file.name}: {budget} of {len(segments)} groups, by {settings.segment_field}")
    flexible_budget(segments, budget)
    split_in_half(units)
    return simulate(segments, budget)


def run(options):
    star, _ = (study(options.data / "trials" / name) for name in TRIALS)
    return star
