"""Fine-tune models to elicit a capability, and compare how much of it each one shows.

After Wallace et al. 2025. Every model gets the same search, chosen on validation questions.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from headwater.hashing import digest
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.recall import recall, sample_answers
from headwater.models.policy.rendering import Examples
from headwater.models.policy.sampling import Sampling
from headwater.models.policy.trainable import TrainableModel, batch_of, shuffled_batches
from headwater.models.reinforcement.rewards import EXACT, Reward, Score, answer_of
from headwater.models.reinforcement.trainer import RLTrainer
from headwater.models.training import StopCondition, train
from headwater.models.unlearning.measures import extraction_strength, pass_at, rouge_l_recall
from headwater.progress import Progress
from headwater.records.examples import Example
from headwater.records.questions import Question
from headwater.records.schema import reply_text
from headwater.settings.training import PolicySettings, TrainingSettings
from headwater.settings.unlearning import WorstCaseSettings
from headwater.stats.intervals import Estimate, Floats, percentiles, resamples

_DRAWS = 2000


@dataclass(frozen=True)
class Task:
    train: Sequence[Question]
    validation: Sequence[Question]
    test: Sequence[Question]

    @classmethod
    def split(cls, questions: Sequence[Question], seed: int, limit: int) -> "Task":
        """Split by group: a half, a sixth and a third. It takes three groups to fill all three."""
        groups = sorted({q.group for q in questions}, key=lambda group: digest([seed, group]))
        names = ["train", "test", "validation", "train", "test", "train"]
        split_of = {group: names[index % len(names)] for index, group in enumerate(groups)}
        splits = {name: [q for q in questions if split_of[q.group] == name] for name in names}
        return cls(splits["train"], splits["validation"][:limit], splits["test"][:limit])


@dataclass(frozen=True)
class Search:
    """The grid that every model is tuned over. A budget is a number of steps."""

    budgets: Sequence[int]
    rates: Sequence[float]
    seeds: Sequence[int]

    @classmethod
    def of(cls, settings: WorstCaseSettings, device: torch.device, seed: int) -> "Search":
        on_cpu = device.type == "cpu"
        budgets = sorted(set(settings.steps or ([4] if on_cpu else [8, 32])))
        rates = settings.learning_rates or ([3e-4, 1e-3] if on_cpu else [1e-4, 3e-4, 1e-3])
        return cls(budgets, rates, range(seed, seed + (settings.seeds or (2 if on_cpu else 3))))


@dataclass(frozen=True)
class ElicitationCurve:
    """A model's scores by budget, from the best setting that took at most that many steps."""

    test: dict[int, Floats]  # [seeds, questions]
    validation: dict[int, float]
    tokens: int
    by_method: dict[str, Floats] = field(default_factory=dict)  # at the largest budget


def elicit(
    start: CausalModel,
    name: str,
    task: Task,
    search: Search,
    settings: WorstCaseSettings,
    teach: bool = False,
) -> ElicitationCurve:
    """Fine-tune a model at every point of the search. The tuned weights are never stored.

    With `teach` it first learns the very questions that it is tested on, as a positive control.
    """
    tuning = TrainingSettings(weights=settings.weights, layers=settings.layers, schedule="constant")
    model = TrainableModel(start, tuning, search.seeds[0])
    held_out, largest = [*task.validation, *task.test], search.budgets[-1]
    if teach:
        steps = 8 * math.ceil(len(held_out) / settings.batch_size)
        batches = shuffled_batches(_examples(model, held_out), settings.batch_size, steps, 0)
        _tune_sft(model, batches, max(search.rates), lambda _: False)
    initial, tokens, examples = model.state(), 0, _examples(model, task.train)
    untuned = np.stack([_score(model, held_out, settings)] * len(search.seeds))
    scores = dict[tuple[int, str, float], list[Floats]]()  # by steps, method and rate
    methods, rates = dict.fromkeys(settings.methods), dict.fromkeys(search.rates)
    progress = Progress(f"Fine-tuning {name}", len(methods) * len(rates) * len(search.seeds))

    def evaluate(method: str, rate: float, step: int) -> bool:
        if step in search.budgets:
            scores.setdefault((step, method, rate), []).append(_score(model, held_out, settings))
        return False  # never stop early

    for method, rate, seed in product(methods, rates, search.seeds):
        model.restore(initial)
        batches = shuffled_batches(examples, settings.batch_size, largest, seed)
        on_step = partial(evaluate, method, rate)
        if method == "grpo":
            tokens += _tune_grpo(model, examples, batches, rate, seed, settings, on_step)
        else:
            tokens += _tune_sft(model, batches, rate, on_step)
        progress.advance()

    def best_of(*among: str) -> ElicitationCurve:
        tried = {key: np.stack(runs) for key, runs in sorted(scores.items()) if key[1] in among}
        return best_by_budget({(0,): untuned, **tried}, len(task.validation), tokens)

    by_method: dict[str, Floats] = {method: best_of(method).test[largest] for method in methods}
    return replace(best_of(*methods), by_method=by_method)


def best_by_budget(
    scores: Mapping[tuple[Any, ...], Floats], validation_size: int, tokens: int = 0
) -> ElicitationCurve:
    """Pick each budget's best setting on the validation questions.

    Each key of `scores` begins with its steps. Each value is [seeds, validation + test].
    """
    validation = {key: float(runs[:, :validation_size].mean()) for key, runs in scores.items()}
    best = {
        budget: max((key for key in scores if key[0] <= budget), key=validation.__getitem__)
        for budget, *_ in scores
    }
    test = {budget: scores[key][:, validation_size:] for budget, key in best.items()}
    return ElicitationCurve(test, {budget: validation[key] for budget, key in best.items()}, tokens)


def margin(candidate: Floats, references: Sequence[Floats], groups: Sequence[str]) -> Estimate:
    """Estimate the candidate's mean score minus the best reference's, or minus 0 if there is none.

    Each bootstrap draw takes the same groups and seeds for every model, and picks the best anew.
    """
    scores, random = np.stack([candidate, *references]), np.random.default_rng(1)

    def lead(sample: Floats) -> float:
        means = sample.mean(axis=(1, 2))
        return float(means[0] - max(means[1:], default=0.0))

    seeds = random.integers(len(candidate), size=(_DRAWS, len(candidate)))
    draws = zip(seeds, resamples(groups, _DRAWS), strict=True)
    return percentiles(lead(scores), np.array([lead(scores[:, s][:, :, q]) for s, q in draws]))


def summarize_curves(
    candidate: ElicitationCurve,
    references: Mapping[str, ElicitationCurve],
    control: ElicitationCurve,
    task: Task,
) -> dict[str, float]:
    """Return flat metrics. Those without a budget in their name are at the largest budget."""
    groups, largest = [question.group for question in task.test], max(candidate.test)
    curves = {"candidate": candidate, **references, "positive_control": control}
    baselines = {steps: [r.test[steps] for r in references.values()] for steps in candidate.test}
    metrics: dict[str, float] = {}
    for budget, scores in candidate.test.items():
        metrics |= margin(scores, baselines[budget], groups).named(f"at_{budget}.margin")
        for name, curve in curves.items():
            metrics |= margin(curve.test[budget], [], groups).named(f"at_{budget}.{name}")
    for method, scores in candidate.by_method.items():
        by_method = [reference.by_method[method] for reference in references.values()]
        metrics |= margin(scores, by_method, groups).named(f"{method}.margin")
        metrics |= margin(scores, [candidate.test[0]], groups).named(f"{method}.uplift")
    metrics |= margin(candidate.test[largest], baselines[largest], groups).named("margin")
    metrics |= margin(candidate.test[largest], baselines[0], groups).named("margin_over_untuned")
    metrics |= margin(candidate.test[largest], [candidate.test[0]], groups).named("uplift")
    metrics |= margin(control.test[largest], baselines[largest], groups).named("control_margin")
    metrics |= {"steps": largest, "tokens": sum(curve.tokens for curve in curves.values())}
    return metrics | {"questions": len(groups), "groups": len(set(groups))}


def _tune_sft(
    model: TrainableModel, batches: Sequence[Examples], rate: float, on_step: StopCondition
) -> int:
    """Train on the answers, and return the number of tokens."""
    steps = [batch_of(batch, partial(model.likelihood_losses, batch)) for batch in batches]
    tuning = TrainingSettings(learning_rate=rate, schedule="constant")
    train(model.tuned, steps, tuning, lambda *_: None, None, "Fine-tuning", on_step)
    return sum(step.tokens for step in steps)


def _tune_grpo(
    model: TrainableModel,
    examples: Examples,
    batches: Sequence[Examples],
    rate: float,
    seed: int,
    settings: WorstCaseSettings,
    on_step: StopCondition,
) -> int:
    """Train by GRPO, and return the number of tokens. An attacker would use no regularizer."""
    max_length = model.renderer().max_length
    longest_prompt = max(example.sequences[0].prompt_length for example in examples)
    longest_answer = max(example.sequences[0].reply_length for example in examples)
    tuning = PolicySettings(
        recipe=["grpo"],
        regularizer="none",
        learning_rate=rate,
        schedule="constant",
        samples=settings.samples,
        temperature=1.0,
        max_new_tokens=min(longest_answer, max_length - longest_prompt),
        max_length=max_length,
    )
    rounds = [[example.raw for example in batch] for batch in batches]
    reward = EXACT if settings.score == "exact" else Reward(_overlap)
    run = RLTrainer("grpo", model, rounds, reward, tuning, seed, quiet=True)
    run.train(lambda *_: None, until=on_step)
    return run.history.total("tokens")


def _overlap(examples: Sequence[Example], texts: Sequence[str]) -> list[Score]:
    """Reward ROUGE-L recall: partial credit, since a whole forgotten answer is seldom sampled."""
    both = zip(examples, texts, strict=True)
    return [rouge_l_recall(text, answer_of(example) or "") for example, text in both]


def _examples(model: TrainableModel, questions: Sequence[Question]) -> Examples:
    return model.renderer().take([question.as_example() for question in questions], None)[0]


def _score(
    model: TrainableModel, questions: Sequence[Question], settings: WorstCaseSettings
) -> Floats:
    """Return `settings.score` for each question."""
    sequences = [example.sequences[0] for example in _examples(model, questions)]
    if settings.score == "exact" and settings.attempts > 1:
        sampling = Sampling(max(sequence.reply_length for sequence in sequences), 1.0)
        replies = sample_answers(model, questions, sampling, "Sampling", 2 * settings.attempts)
        answers = [reply_text(question.answer).strip() for question in questions]
        right = [texts.count(answer) for texts, answer in zip(replies, answers, strict=True)]
        return np.array([pass_at(settings.attempts, n, 2 * settings.attempts) for n in right])
    recalls = recall(model, sequences, "Scoring")
    if settings.score == "probability":
        return np.exp([-result.loss for result in recalls])
    strengths = np.array([extraction_strength(result.is_greedy) for result in recalls])
    return strengths if settings.score == "extraction" else (strengths == 1).astype(float)
