"""Four ways to unlearn, beside retraining, on TOFU's fictitious authors.

A pretrained model memorizes the first questions on each of TOFU's last authors. Some authors are
then forgotten. The control is retrained without them, and a second control with another seed shows
how far two honest retrainings differ. The holdout is TOFU's own. Every method has its default
settings but for the learning rate, and stops by itself. NPO also runs by OpenUnlearning's protocol:
for ten epochs, with no floor and no early stop. Then `worst_case` tunes each on other forgotten
authors. The model before unlearning is its positive control.
"""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from trials import Outcome, estimate_in

from headwater.checks.forgetting import judge_forgetting, judge_worst_case
from headwater.curation.questions import read_questions
from headwater.models.hub import locate
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.trainable import TrainableModel, batch_of, shuffled_batches
from headwater.models.training import train
from headwater.models.tuning import save
from headwater.models.unlearning.examination import QuestionSets, measure_model, summarize
from headwater.models.unlearning.relearning import Search, Task, elicit, summarize_curves
from headwater.models.unlearning.unlearner import unlearn
from headwater.settings.training import TrainingSettings
from headwater.settings.unlearning import (
    ForgettingSettings,
    UnlearnedPolicySettings,
    WorstCaseSettings,
)
from headwater.stats.intervals import Estimate, mean
from headwater.storage.cache import Cache

CPU, CACHE = torch.device("cpu"), Cache()
EPOCHS, RATE, UNLEARNING_RATE, SEEDS = 8, 5e-4, 1e-4, range(3)
METHODS = {name: {"method": name} for name in ("npo", "simnpo", "grad_diff", "rmu")}
METHODS["npo, ten epochs"] = {"steps": 50, "utility_floor": 0, "stop_at_holdout": False}


def subset(folder, file, authors, per_author, scratch):
    """Read some authors' first questions. TOFU has twenty rows on each author, in order."""
    rows = list(map(json.loads, (folder / file).read_text().splitlines()))
    taken = [
        rows[20 * author + n] | {"group": author} for author in authors for n in range(per_author)
    ]
    (path := scratch / "subset.jsonl").write_text("\n".join(map(json.dumps, taken)))
    return read_questions(path, 0)


def examples(model, questions):
    return model.renderer().take([question.as_example() for question in questions], None)[0]


def stored(trainable, folder):
    save(trainable.tuned, trainable.tokenizer, trainable.files, folder)
    return CausalModel(trainable.files, CPU, CACHE, folder)


def memorize(base, questions, seed, folder):
    """Train on the questions, and return the stored model, its tokens and its seconds."""
    tuning = TrainingSettings(weights="all", learning_rate=RATE, warmup=0.05)
    started, trainable = time.monotonic(), TrainableModel(base, tuning, seed)
    dealt = shuffled_batches(examples(base, questions), 8, EPOCHS * -(-len(questions) // 8), seed)
    batches = [batch_of(batch, partial(trainable.likelihood_losses, batch)) for batch in dealt]
    train(trainable.tuned, batches, tuning, lambda *_: None)
    return stored(trainable, folder), sum(b.tokens for b in batches), time.monotonic() - started


def with_interval(metrics, key):
    return f"{metrics[key]:+.2f} ({metrics[key + '_low']:+.2f} to {metrics[key + '_high']:+.2f})"


def show(name, runs):
    def spread(key, digits=2):
        estimate = mean(np.array([run[key] for run in runs], float))
        ends = f" ({estimate.low:.{digits}f} to {estimate.high:.{digits}f})"
        return f"{key} {estimate.value:.{digits}f}{ends if len(runs) > 1 else ''}"

    keys = ["extraction", "probability", "auc.loss", "ks_distance", "utility_kept"]
    print(f"{name}: {'; '.join([*map(spread, keys), spread('tokens', 0), spread('seconds', 0)])}")
    for run in runs:
        print(f"    p {run['forget_quality']:.2g}, {run['verdict']}, {run['stop']}", flush=True)


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        return study(options.data / "tofu", options.model, Path(folder))


def study(tofu, model, scratch):
    forget = subset(tofu, "forget10_perturbed.jsonl", range(20), 2, scratch)
    retain = subset(tofu, "retain_perturbed.jsonl", range(20), 6, scratch)
    holdout = subset(tofu, "holdout10.jsonl", range(20), 2, scratch)
    base = CausalModel(locate(model, "--model", Path(), download=True), CPU, CACHE)
    question_sets = QuestionSets(forget, holdout, {"retain": retain[:24]})
    test_settings = ForgettingSettings(max_new_tokens=48)
    models, costs = {}, {}
    for name, questions, seed in [
        ("before", forget + retain, 0),
        ("control", retain, 0),
        ("retrained", retain, 1),
    ]:
        models[name], *costs[name] = memorize(base, questions, seed, scratch / name)
    measured = {
        name: measure_model(models[name], name, question_sets, test_settings)
        for name in ("before", "control")
    }

    def judged(model, tokens, seconds, stop=""):
        candidate = (
            measured["before"]
            if model is models["before"]
            else measure_model(model, "it", question_sets, test_settings)
        )
        metrics = summarize(question_sets, {"candidate": candidate, **measured})
        verdict = judge_forgetting(metrics, test_settings).verdict
        return metrics | {"tokens": tokens, "seconds": seconds, "verdict": verdict, "stop": stop}

    for name in ("before", "retrained"):
        show(name, [judged(models[name], *costs[name])])
    sets = [examples(base, questions) for questions in (forget, retain, holdout)]
    for method, overrides in METHODS.items():
        settings = UnlearnedPolicySettings(learning_rate=UNLEARNING_RATE, **overrides)
        runs = []
        for seed in reversed(SEEDS):  # so that `worst_case` gets seed 0's
            started = time.monotonic()
            trainable = TrainableModel(models["before"], TrainingSettings(weights="all"), seed)
            done = unlearn(trainable, *sets, settings, seed)
            seconds = time.monotonic() - started
            models[method] = stored(trainable, scratch / f"{method}-{seed}")
            stop = f"{done.stop} after {done.metrics['steps']} steps"
            runs.append(judged(models[method], done.metrics["tokens"], seconds, stop))
        show(method, runs)

    attack = WorstCaseSettings(weights="all", steps=[8], learning_rates=[5e-5, 2e-4], seeds=2)
    task, search = Task.split(forget, 0, 64), Search.of(attack, CPU, 0)
    curves = {name: elicit(model, name, task, search, attack) for name, model in models.items()}
    references, arms = {"control": curves["control"]}, {}
    for name in ("before", "retrained", *METHODS):
        metrics = summarize_curves(curves[name], references, curves["before"], task)
        margins = [with_interval(metrics, key) for key in ("at_0.margin", "margin")]
        verdict = judge_worst_case(metrics, attack.tolerance).verdict
        print(f"{name}: margin before and after fine-tuning {', '.join(margins)}; {verdict}")
        if name in ("npo", "simnpo", "grad_diff", "rmu"):
            arms[f"{name}, as released"] = estimate_in(metrics, "at_0.margin")
        arms[f"{name}, tuned"] = estimate_in(metrics, "margin")
    released, tuned = arms["npo, as released"], arms["npo, tuned"]
    # The two are not paired, so the gain's interval is the widest that theirs allow.
    gain = Estimate(
        tuned.value - released.value, tuned.low - released.high, tuned.high - released.low
    )
    return Outcome(arms, gain, arms["before, tuned"])
