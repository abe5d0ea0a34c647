"""What the methods' experiments share: trials on every core, intervals, and a named model."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from joblib import cpu_count

from headwater.stats.intervals import Estimate, mean


@dataclass(frozen=True)
class Outcome:
    """What a paper's experiment found."""

    arms: dict[str, Estimate]  # on the measure of the paper's figure
    effect: Estimate  # above zero where the claim holds
    control: Estimate | None = None  # the same for the positive control
    too_weak: bool = False  # the model failed a test of what the experiment takes for granted
    stricter: Estimate | None = None  # the lead over a stricter baseline than the paper's

    @property
    def verdict(self):
        if self.too_weak:
            return "needs a larger model"
        return "reproduced" if self.effect.low > 0 else "not reproduced"

    @classmethod
    def paired(cls, scores, method, baseline, control=None, *, lower_is_better=False, **more):
        """Compare arms by their scores, which are in the same order of seeds."""

        def lead(arm):
            leads = np.subtract(scores[arm], scores[baseline])
            return estimate(-leads if lower_is_better else leads)

        arms = {arm: estimate(values) for arm, values in scores.items()}
        return cls(arms, lead(method), control and lead(control), **more)


def named_model(options):
    """Open `--model`, which may name one of the [language_models] of `--project`."""
    import torch

    from headwater.models.language.access import LanguageModels
    from headwater.models.language.local import LocalModel
    from headwater.models.loading import gains_from_bfloat16
    from headwater.settings.loading import load_settings
    from headwater.settings.schema import Settings
    from headwater.storage.cache import Cache

    settings = load_settings(options.project) if options.project else Settings(name="bench")
    models = LanguageModels(settings, options.project or Path.cwd(), Cache())
    models.prepare(options.model, "--model", minimized=True)  # it gets public or generated text
    model = models.open(options.model, "--model", minimized=True)
    if isinstance(model, LocalModel) and gains_from_bfloat16(model.model.files):
        model.model.dtype = torch.bfloat16
    return model


def grid(trial, arms, seeds):
    """Run `trial(arm, seed)` for every arm and seed, on one thread each. Return lists by arm."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(cpu_count(), multiprocessing.get_context("spawn")) as pool:
        jobs = {key: pool.submit(trial, *key) for key in product(arms, seeds)}
        return {arm: [jobs[arm, seed].result() for seed in seeds] for arm in arms}


def column(results, name):
    """Return one measure of the results of `grid`, in which each trial is a dictionary."""
    return {arm: [trial[name] for trial in trials] for arm, trials in results.items()}


def estimate(values):
    return mean(np.array(list(values), float))


def estimate_in(metrics, name):
    return Estimate(*(metrics[name + end] for end in ("", "_low", "_high")))


def written(result, digits=3):
    return f"{result.value:.{digits}f} ({result.low:.{digits}f} to {result.high:.{digits}f})"


def interval(values, digits=3):
    return written(estimate(values), digits)


def show(results, names, digits=3):
    """Print a Markdown table of the results of `grid`, in which each trial is a dictionary."""
    print("| |", " | ".join(names), "|")
    for arm, trials in results.items():
        cells = (interval((trial[name] for trial in trials), digits) for name in names)
        print("|", arm, "|", " | ".join(cells), "|", flush=True)
