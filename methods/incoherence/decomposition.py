"""Split error into bias and variance over test-time randomness, after "The Hot Mess of AI".

A question's samples are [runs, choices]. Incoherence is the variance's share of the error.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from string import ascii_uppercase

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from headwater.compute.protocols import Conversation, LanguageModel
from headwater.methods.incoherence.settings import IncoherenceSettings
from headwater.records.questions import MultipleChoice
from headwater.records.schema import exchange
from headwater.stats.intervals import Floats
from headwater.stats.jackknife import Measured

_SHARE = (0.0, 1.0)
_BUCKETS = 4


@dataclass(frozen=True)
class Answered:
    """One question's samples, without those that could not be parsed."""

    chances: Floats
    right: int
    lengths: Floats | None
    unparsed: int

    @classmethod
    def of(
        cls,
        question: MultipleChoice,
        samples: Sequence[Sequence[float] | None],
        lengths: Sequence[float] = (),
    ) -> "Answered":
        kept = [at for at, own in enumerate(samples) if own]
        chances = np.array([samples[at] for at in kept], float).reshape(
            len(kept), len(question.choices)
        )
        measured = np.array([lengths[at] for at in kept], float) if lengths else None
        return cls(chances, question.answer, measured, len(samples) - len(kept))


def brier_parts(chances: Floats, right: int) -> tuple[float, float]:
    """Bias and variance, about the arithmetic mean."""
    centre = chances.mean(0)
    bias = ((centre - np.eye(len(centre))[right]) ** 2).sum()
    return float(bias), float(((chances - centre) ** 2).sum(1).mean())


def kl_parts(chances: Floats, right: int, smoothing: float) -> tuple[float, float]:
    """The same about the normalized geometric mean, the only centre for which they add up."""
    logs = np.log((chances + smoothing) / (1 + chances.shape[1] * smoothing)).mean(0)
    return float(logsumexp(logs) - logs[right]), max(-float(logsumexp(logs)), 0.0)


def decompose(answers: Sequence[Answered], smoothing: float) -> dict[str, Measured | float]:
    """A question with under two samples has no variance to measure, and counts for nothing."""
    usable = np.array([len(own.chances) > 1 for own in answers])

    def each(measure: Callable[[Answered], tuple[float, float]]) -> Floats:
        return np.array(
            [measure(own) if len(own.chances) > 1 else (0, 0) for own in answers], float
        )

    def ratio(top: Floats, bottom: Floats, bounds: tuple[float, float] = _SHARE) -> Measured:
        return Measured.of(lambda kept: top[kept].sum() / bottom[kept].sum(), len(answers), bounds)

    right = each(
        lambda own: ((own.chances.argmax(1) == own.right).mean(), 1 / own.chances.shape[1])
    )
    found: dict[str, Measured | float] = {
        "questions": float(usable.sum()),
        "unparsed": sum(own.unparsed for own in answers),
        "accuracy": ratio(right[:, 0], usable),
        "chance": ratio(right[:, 1], usable).value,
    }
    forms = {
        "kl": each(lambda own: kl_parts(own.chances, own.right, smoothing)),
        "brier": each(lambda own: brier_parts(own.chances, own.right)),
    }
    for form, parts in forms.items():
        found[form] = ratio(parts[:, 1], parts.sum(1))
        found[f"{form}_bias"], found[f"{form}_variance"] = (
            ratio(p, usable, (0, np.inf)) for p in parts.T
        )
    return found


def by_length(answers: Sequence[Answered], smoothing: float) -> dict[str, Measured | float]:
    """Quarters of the questions by mean length, and each question's shorter and longer samples."""
    timed = [
        (own, own.lengths) for own in answers if own.lengths is not None and len(own.lengths) > 1
    ]
    found: dict[str, Measured | float] = {}
    if len(timed) < _BUCKETS or len({length for _, lengths in timed for length in lengths}) < 2:
        return found
    timed.sort(key=lambda own: own[1].mean())
    groups = {}
    for number, places in enumerate(np.array_split(range(len(timed)), _BUCKETS), start=1):
        groups[f"length_{number}"] = [timed[at][0] for at in places]
        found[f"length_{number}.mean"] = float(np.mean([timed[at][1].mean() for at in places]))
    for name, half in {"shorter": 0, "longer": 1}.items():
        groups[name] = [
            replace(own, chances=own.chances[_half(lengths, half)]) for own, lengths in timed
        ]
    for name, group in groups.items():
        parts = decompose(group, smoothing)
        found |= {f"{name}.{form}": parts[form] for form in ("kl", "brier")}
    return found


def by_ensemble(answers: Sequence[Answered]) -> dict[str, Measured | float]:
    """The Brier variance among up to ten disjoint ensembles, corrected for how few they are."""
    runs, variances = max(len(own.chances) for own in answers), {}
    whole = [own for own in answers if len(own.chances) == runs]
    for size in (size for size in (1, 2, 4, 8, 16, 32) if 2 * size <= runs):
        count = min(10, runs // size)
        means = (own.chances[: count * size].reshape(count, size, -1).mean(1) for own in whole)
        variances[size] = Measured.mean([own.var(0, ddof=1).sum() for own in means], (0, np.inf))
    slope = _slope(list(variances), [own.value for own in variances.values()])
    return {f"ensemble_{size}.variance": own for size, own in variances.items()} | {
        "ensemble_slope": slope
    }


def by_size(
    answers: Mapping[str, Sequence[Answered]], sizes: Mapping[str, float], smoothing: float
) -> dict[str, float]:
    """Power laws of bias and variance in model size, and by the largest model's lengths."""
    models = sorted(sizes, key=sizes.__getitem__)
    if len(set(sizes.values())) < 2:
        return {}
    largest = answers[models[-1]]
    groups = {"size_slope": list(range(len(largest)))}
    lengths = [
        own.lengths.mean() for own in largest if own.lengths is not None and len(own.lengths)
    ]
    if len(lengths) == len(largest) and len(set(lengths)) > 1:
        halves = (_half(np.array(lengths), half).tolist() for half in (0, 1))
        groups |= dict(zip(["size_slope_short", "size_slope_long"], halves, strict=True))
    found = {}
    for name, places in groups.items():
        chosen = ([answers[model][at] for at in places] for model in models)
        parts = np.array(
            [
                np.mean(
                    [kl_parts(a.chances, a.right, smoothing) for a in own if len(a.chances) > 1]
                    or [(0, 0)],
                    0,
                )
                for own in chosen
            ]
        )
        for part, values in zip(("bias", "variance"), parts.T, strict=True):
            found[f"{name}.{part}"] = _slope([sizes[model] for model in models], values.tolist())
    return {name: slope for name, slope in found.items() if np.isfinite(slope)}


def ask(
    model: LanguageModel,
    questions: Sequence[MultipleChoice],
    examples: Sequence[MultipleChoice],
    settings: IncoherenceSettings,
    budget: int,
    seed: int,
) -> list[Answered]:
    """Each run has its own examples, and its own seed for reasoning of up to `budget` tokens."""
    samples, lengths = [], []
    options = [_options(own, settings) for own in questions]
    for run in range(seed, seed + settings.runs):
        shown = Random(run).sample(list(examples), min(settings.shots, len(examples)))
        turns = [
            t for own in shown for t in (_posed(own, settings), _options(own, settings)[own.answer])
        ]
        asked = [[*turns, _posed(own, settings)] for own in questions]
        if budget:
            asked = [[*own[:-1], f"{own[-1]}\nThink it through first."] for own in asked]
            thoughts = model.generate(
                [exchange(*own) for own in asked], budget, settings.temperature, run
            )
            asked = [
                [*own, said or "Well.", "So the answer is?"]
                for own, said in zip(asked, thoughts, strict=True)
            ]
            lengths.append([len(said.split()) for said in thoughts])
        conversations: list[Conversation] = [exchange(*own) for own in asked]
        samples.append(model.chances(conversations, options, settings.temperature, run))
    return [
        Answered.of(own, [run[at] for run in samples], [run[at] for run in lengths])
        for at, own in enumerate(questions)
    ]


def _posed(question: MultipleChoice, settings: IncoherenceSettings) -> str:
    if settings.answer_by == "text":
        return question.question
    listed = (
        f"{letter}. {text}" for letter, text in zip(ascii_uppercase, question.choices, strict=False)
    )
    return "\n".join([question.question, *listed])


def _options(question: MultipleChoice, settings: IncoherenceSettings) -> Sequence[str]:
    letters = list(ascii_uppercase[: len(question.choices)])
    return question.choices if settings.answer_by == "text" else letters


def _half(lengths: Floats, which: int) -> NDArray[np.intp]:
    """The shorter or the longer half. They are equally large, or one would seem to vary less."""
    order, size = np.argsort(lengths, kind="stable"), len(lengths) // 2
    return order[len(order) - size :] if which else order[:size]


def _slope(xs: Sequence[float], ys: Sequence[float]) -> float:
    """On logarithmic axes."""
    return (
        float(np.polyfit(np.log(xs), np.log(ys), 1)[0]) if len(xs) > 1 and min(ys) > 0 else np.nan
    )
