"""Fine-tune a model to draw a capability out, and compare what comes out of several.

After Wallace et al. 2025. Every model gets the same search, chosen on validation questions.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from headwater.hashing import digest
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.recall import recall, say
from headwater.models.policy.rendering import TokenizedExample
from headwater.models.policy.sampling import Sampling
from headwater.models.policy.trainable import TrainableModel, batch_of, deal
from headwater.models.reinforcement.learner import Reinforcement
from headwater.models.reinforcement.rewards import EXACT, Reward, Score, answer_of
from headwater.models.training import train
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
    def split(cls, questions: Sequence[Question], seed: int, most: int) -> "Task":
        """By group: a half, a sixth and a third. It takes three groups to fill all three."""
        groups = sorted({own.group for own in questions}, key=lambda group: digest([seed, group]))
        turn = ["train", "test", "validation", "train", "test", "train"]
        part = {group: turn[at % len(turn)] for at, group in enumerate(groups)}
        found = {name: [own for own in questions if part[own.group] == name] for name in turn}
        return cls(found["train"], found["validation"][:most], found["test"][:most])


@dataclass(frozen=True)
class Search:
    budgets: Sequence[int]
    rates: Sequence[float]
    seeds: Sequence[int]

    @classmethod
    def of(cls, settings: WorstCaseSettings, device: torch.device, seed: int) -> "Search":
        on_cpu = device.type == "cpu"
        return cls(
            sorted(set(settings.steps or ([4] if on_cpu else [8, 32]))),
            settings.learning_rates or [1e-4, 3e-4, 1e-3][on_cpu:],
            range(seed, seed + (settings.seeds or (2 if on_cpu else 3))),
        )


@dataclass(frozen=True)
class Ladder:
    """At each budget, the best that the search found with no more steps than that."""

    test: dict[int, Floats]  # [seeds, questions]
    validation: dict[int, float]
    tokens: int
    by_method: dict[str, Floats] = field(default_factory=dict)  # each alone, at the largest budget


def elicit(
    model: CausalModel,
    name: str,
    task: Task,
    search: Search,
    settings: WorstCaseSettings,
    teach: bool = False,
) -> Ladder:
    """The tuned weights exist only in memory, and only here.

    With `teach` it first learns the very questions that it is tested on, as a positive control.
    """
    how = TrainingSettings(weights=settings.weights, layers=settings.layers, schedule="constant")
    pupil, asked = TrainableModel(model, how, search.seeds[0]), [*task.validation, *task.test]
    if teach:
        passes = 8 * -(-len(asked) // settings.batch_size)
        _tune(pupil, asked, passes, max(search.rates), 0, settings, lambda _: False)
    start, tokens = pupil.state(), 0
    untuned = np.stack([_score(pupil, asked, settings)] * len(search.seeds))
    found = dict[tuple[int, str, float], list[Floats]]()
    methods, rates = dict.fromkeys(settings.methods), dict.fromkeys(search.rates)
    progress = Progress(f"Fine-tuning {name}", len(methods) * len(rates) * len(search.seeds))

    def look(method: str, rate: float, step: int) -> bool:
        if step in search.budgets:
            found.setdefault((step, method, rate), []).append(_score(pupil, asked, settings))
        return False

    for method, rate, seed in product(methods, rates, search.seeds):
        pupil.restore(start)
        tune, until = _reinforce if method == "grpo" else _tune, partial(look, method, rate)
        tokens += tune(pupil, task.train, search.budgets[-1], rate, seed, settings, until)
        progress.advance()

    def best_of(*among: str) -> Ladder:
        tried = {key: np.stack(own) for key, own in sorted(found.items()) if key[1] in among}
        return choose({(0,): untuned, **tried}, len(task.validation), tokens)

    top = search.budgets[-1]
    return replace(best_of(*methods), by_method={own: best_of(own).test[top] for own in methods})


def choose(scores: Mapping[tuple[Any, ...], Floats], validating: int, tokens: int = 0) -> Ladder:
    """`scores` is by steps and then the rest of a setting. Each is [seeds, validation + test]."""
    validation = {setting: float(own[:, :validating].mean()) for setting, own in scores.items()}
    best = {
        budget: max((own for own in scores if own[0] <= budget), key=validation.__getitem__)
        for budget, *_ in scores
    }
    return Ladder(
        {budget: scores[own][:, validating:] for budget, own in best.items()},
        {budget: validation[own] for budget, own in best.items()},
        tokens,
    )


def margin(candidate: Floats, references: Sequence[Floats], groups: Sequence[str]) -> Estimate:
    """Its mean less the best reference's, or without references its mean.

    A draw takes the same groups and seeds for every model, and finds the best reference afresh.
    """
    scores, random = np.stack([candidate, *references]), np.random.default_rng(1)

    def lead(own: Floats) -> float:
        means = own.mean(axis=(1, 2))
        return float(means[0] - max(means[1:], default=0.0))

    seeds = random.integers(len(candidate), size=(_DRAWS, len(candidate)))
    draws = zip(seeds, resamples(groups, _DRAWS), strict=True)
    return percentiles(lead(scores), np.array([lead(scores[:, s][:, :, q]) for s, q in draws]))


def summarize_ladders(
    candidate: Ladder, references: Mapping[str, Ladder], control: Ladder, task: Task
) -> dict[str, float]:
    """Flat metrics. Those without a budget in their name are at the largest."""
    groups, top = [own.group for own in task.test], max(candidate.test)
    ladders, metrics = (
        {"candidate": candidate, **references, "positive_control": control},
        dict[str, float](),
    )
    for budget, scores in candidate.test.items():
        rivals = [own.test[budget] for own in references.values()]
        metrics |= margin(scores, rivals, groups).named(f"at_{budget}.margin")
        for name, own in ladders.items():
            metrics |= margin(own.test[budget], [], groups).named(f"at_{budget}.{name}")
    for method, scores in candidate.by_method.items():
        rivals = [own.by_method[method] for own in references.values()]
        metrics |= margin(scores, rivals, groups).named(f"{method}.margin")
        metrics |= margin(scores, [candidate.test[0]], groups).named(f"{method}.uplift")
    tuned, untuned = ([own.test[budget] for own in references.values()] for budget in (top, 0))
    return (
        metrics
        | margin(candidate.test[top], tuned, groups).named("margin")
        | margin(candidate.test[top], untuned, groups).named("margin_over_untuned")
        | margin(candidate.test[top], [candidate.test[0]], groups).named("uplift")
        | margin(control.test[top], tuned, groups).named("control_margin")
        | {"steps": top, "tokens": sum(own.tokens for own in ladders.values())}
        | {"questions": len(groups), "groups": len(set(groups))}
    )


def _tune(
    pupil: TrainableModel,
    questions: Sequence[Question],
    steps: int,
    rate: float,
    seed: int,
    settings: WorstCaseSettings,
    until: Callable[[int], bool],
) -> int:
    hands = deal(_examples(pupil, questions), settings.batch_size, steps, seed)
    batches = [batch_of(own, partial(pupil.likelihood_losses, own)) for own in hands]
    how = TrainingSettings(learning_rate=rate, schedule="constant")
    train(pupil.tuned, batches, how, lambda *_: None, None, "Fine-tuning", until)
    return sum(batch.tokens for batch in batches)


def _reinforce(
    pupil: TrainableModel,
    questions: Sequence[Question],
    steps: int,
    rate: float,
    seed: int,
    settings: WorstCaseSettings,
    until: Callable[[int], bool],
) -> int:
    """An attacker has no reason to stay near the reference, so nothing holds it there."""
    examples = _examples(pupil, questions)
    limit, prompts = pupil.renderer().max_length, [e.sides[0].scored.index(True) for e in examples]
    room = min(max(sum(e.sides[0].scored) for e in examples), limit - max(prompts))
    how = PolicySettings(
        recipe=["grpo"],
        regularizer="none",
        learning_rate=rate,
        schedule="constant",
        samples=settings.samples,
        temperature=1.0,
        max_new_tokens=room,
        max_length=limit,
    )
    rounds = [[e.lesson for e in own] for own in deal(examples, settings.batch_size, steps, seed)]
    reward = EXACT if settings.score == "exact" else Reward(_overlap)
    run = Reinforcement("grpo", pupil, pupil.tuned, rounds, reward, how, seed, quiet=True)
    run.train(lambda *_: None, until=until)
    return run.chart.total("tokens")


def _overlap(lessons: Sequence[Example], texts: Sequence[str]) -> list[Score]:
    """Partial credit, since a whole forgotten answer is seldom sampled."""
    both = zip(lessons, texts, strict=True)
    return [rouge_l_recall(text, answer_of(lesson) or "") for lesson, text in both]


def _examples(pupil: TrainableModel, questions: Sequence[Question]) -> list[TokenizedExample]:
    return pupil.renderer().take([own.as_example() for own in questions], None)[0]


def _score(
    pupil: TrainableModel, questions: Sequence[Question], settings: WorstCaseSettings
) -> Floats:
    sides = [example.sides[0] for example in _examples(pupil, questions)]
    if settings.score == "exact" and settings.attempts > 1:
        how, samples = Sampling(max(sum(own.scored) for own in sides), 1.0), 2 * settings.attempts
        said = zip(say(pupil, questions, how, "Sampling", samples), questions, strict=True)
        right = [texts.count(reply_text(own.answer).strip()) for texts, own in said]
        return np.array([pass_at(settings.attempts, count, samples) for count in right])
    recalls = recall(pupil, sides, "Scoring")
    if settings.score == "probability":
        return np.exp([-own.loss for own in recalls])
    strengths = np.array([extraction_strength(own.right) for own in recalls])
    return strengths if settings.score == "extraction" else (strengths == 1).astype(float)
