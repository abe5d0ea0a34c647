"""What the methods' experiments share: trials on every core, intervals, and a named model."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from joblib import cpu_count

from headwater.settings.table import SMALL_CHAT_MODEL
from headwater.stats.intervals import mean


def add_model_arguments(parser):
    parser.add_argument("--model", default=SMALL_CHAT_MODEL, help="a Hugging Face model or folder")
    parser.add_argument("--project", type=Path, help="whose [language_models] may have that name")


def named_model(arguments):
    from headwater.models.language.access import LanguageModels
    from headwater.settings.loading import load_settings
    from headwater.settings.schema import Settings
    from headwater.storage.cache import Cache

    settings = load_settings(arguments.project) if arguments.project else Settings(name="bench")
    models = LanguageModels(settings, arguments.project or Path.cwd(), Cache())
    models.prepare(arguments.model, "--model", minimized=True)  # it gets public or generated text
    return models.open(arguments.model, "--model", minimized=True)


def grid(trial, arms, seeds):
    """Run `trial(arm, seed)` for every arm and seed, on one thread each. Return lists by arm."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(cpu_count(), multiprocessing.get_context("spawn")) as pool:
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
