"""Run independent trials on every core, and print a mean with its interval."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np

from headwater.stats.intervals import mean


def grid(trial, arms, seeds):
    """Run `trial(arm, seed)` for every arm and seed, on one thread each. Return lists by arm."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = {key: pool.submit(trial, *key) for key in product(arms, seeds)}
        return {arm: [jobs[arm, seed].result() for seed in seeds] for arm in arms}


def interval(values, digits=3):
    estimate = mean(np.array(list(values), float))
    return f"{estimate.value:.{digits}f} ({estimate.low:.{digits}f} to {estimate.high:.{digits}f})"


def show(results, names, digits=3):
    """Print a Markdown table of the results of `grid`, in which each trial is a dictionary."""
    print("| |", " | ".join(names), "|")
    for arm, trials in results.items():
        cells = (interval((trial[name] for trial in trials), digits) for name in names)
        print("|", arm, "|", " | ".join(cells), "|", flush=True)
