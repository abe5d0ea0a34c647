"""Split a model's error into bias and variance over test-time randomness.

Follows "The Hot Mess of AI" (arXiv 2601.23045). Incoherence is the variance's share of the error,
both summed over questions.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from headwater.records.questions import MultipleChoice
from headwater.stats.intervals import Floats
from headwater.stats.jackknife import Jackknife

Results = dict[str, Jackknife | float]

SMOOTHING = 1e-12  # added to every probability in the KL form, as in the paper
_LENGTH_BUCKETS = 4
_FORMS, _HALVES = ("kl", "brier"), ("shorter", "longer")


@dataclass(frozen=True)
class Samples:
    """A model's answers to one question, without those that could not be parsed."""

    probabilities: Floats  # [runs, choices]
    correct: int  # the index of the right choice
    lengths: Floats  # [runs]: the length of each answer's reasoning. Empty if unknown
    unparsed: int = 0
    is_open: bool = False  # so that no guess would be right

    @classmethod
    def of(
        cls,
        question: MultipleChoice,
        answers: Sequence[Sequence[float] | None],
        lengths: Sequence[float] = (),
    ) -> Self:
        parsed = [run for run, answer in enumerate(answers) if answer]
        probabilities = np.array([answers[run] for run in parsed], float)
        probabilities = probabilities.reshape(len(parsed), len(question.choices))
        parsed_lengths = np.array([lengths[run] for run in parsed] if lengths else [], float)
        unparsed = len(answers) - len(parsed)
        return cls(probabilities, question.answer, parsed_lengths, unparsed, question.is_open)

    @property
    def runs(self) -> int:
        return len(self.probabilities)

    def accuracy_and_chance(self) -> tuple[float, float]:
        is_right = self.probabilities.argmax(1) == self.correct
        return is_right.mean(), 0 if self.is_open else 1 / self.probabilities.shape[1]

    def brier_terms(self) -> tuple[float, float]:
        """Return the Brier score's bias and variance, about the arithmetic mean."""
        centre = self.probabilities.mean(0)
        bias = ((centre - np.eye(len(centre))[self.correct]) ** 2).sum()
        return float(bias), float(((self.probabilities - centre) ** 2).sum(1).mean())

    def kl_terms(self) -> tuple[float, float]:
        """Return the log loss's bias and variance. They add up only about the geometric mean."""
        smoothed = (self.probabilities + SMOOTHING) / (1 + self.probabilities.shape[1] * SMOOTHING)
        logs = np.log(smoothed).mean(0)
        return float(logsumexp(logs) - logs[self.correct]), max(-float(logsumexp(logs)), 0.0)


def decompose(questions: Sequence[Samples]) -> Results:
    """Return accuracy and incoherence. A question with under two answers is left out."""
    usable = np.array([samples.runs > 1 for samples in questions])

    def per_question(measure: Callable[[Samples], tuple[float, float]]) -> Floats:
        return np.array([measure(s) if s.runs > 1 else (0, 0) for s in questions], float)

    def ratio(top: Floats, bottom: Floats, limit: float = 1.0) -> Jackknife:
        return Jackknife.of(lambda kept: top[kept].sum() / bottom[kept].sum(), len(top), (0, limit))

    accuracy, chance = per_question(Samples.accuracy_and_chance).T
    results: Results = {
        "questions": float(usable.sum()),
        "unparsed": sum(samples.unparsed for samples in questions),
        "accuracy": ratio(accuracy, usable),
        "chance": ratio(chance, usable).value,
    }
    for form, terms in {"kl": Samples.kl_terms, "brier": Samples.brier_terms}.items():
        bias, variance = per_question(terms).T
        results[form] = ratio(variance, bias + variance)
        results[f"{form}_bias"] = ratio(bias, usable, np.inf)
        results[f"{form}_variance"] = ratio(variance, usable, np.inf)
    return results


def breakdown(questions: Sequence[Samples]) -> Results:
    """Return the decomposition overall, by length of reasoning and by size of ensemble."""
    return decompose(questions) | by_length(questions) | by_ensemble(questions)


def by_length(questions: Sequence[Samples]) -> Results:
    """Return incoherence by quartile of mean length, and for the shorter and longer answers."""
    measured = [samples for samples in questions if len(samples.lengths) > 1]
    distinct_lengths = {length for samples in measured for length in samples.lengths}
    if len(measured) < _LENGTH_BUCKETS or len(distinct_lengths) < 2:
        return {}
    measured.sort(key=lambda samples: samples.lengths.mean())
    results: Results = {}
    groups = {}
    for number, indices in enumerate(np.array_split(range(len(measured)), _LENGTH_BUCKETS), 1):
        bucket = groups[f"length_{number}"] = [measured[index] for index in indices]
        results[f"length_{number}.mean"] = float(np.mean([s.lengths.mean() for s in bucket]))
    for half, name in enumerate(_HALVES):
        groups[name] = [
            replace(samples, probabilities=samples.probabilities[_halves(samples.lengths)[half]])
            for samples in measured
        ]
    for name, group in groups.items():
        decomposed = decompose(group)
        results |= {f"{name}.{form}": decomposed[form] for form in _FORMS}
    for form in _FORMS:
        longer, shorter = (cast(Jackknife, results[f"{half}.{form}"]) for half in _HALVES[::-1])
        results[f"longer_over_shorter.{form}"] = longer - shorter
    return results


def by_ensemble(questions: Sequence[Samples]) -> Results:
    """Return the unbiased Brier variance among up to ten disjoint ensembles of each size."""
    runs = max(samples.runs for samples in questions)
    complete = [samples.probabilities for samples in questions if samples.runs == runs]
    variances = {}
    for size in (size for size in (1, 2, 4, 8, 16, 32) if 2 * size <= runs):
        count = min(10, runs // size)
        means = (answers[: count * size].reshape(count, size, -1).mean(1) for answers in complete)
        variances[size] = Jackknife.mean([mean.var(0, ddof=1).sum() for mean in means], (0, np.inf))
    slope = _log_log_slope(list(variances), [variance.value for variance in variances.values()])
    results: Results = {f"ensemble_{size}.variance": variances[size] for size in variances}
    return results | {"ensemble_slope": slope}


def by_size(
    answers: Mapping[str, Sequence[Samples]], sizes: Mapping[str, float]
) -> dict[str, float]:
    """Fit power laws of KL bias and variance in model size, and return their exponents.

    The questions are also split in half by the length of the largest model's reasoning.
    """
    if len(set(sizes.values())) < 2:
        return {}
    models = sorted(sizes, key=sizes.__getitem__)
    largest = answers[models[-1]]
    groups = {"size_slope": np.arange(len(largest))}
    lengths = [samples.lengths.mean() for samples in largest if len(samples.lengths)]
    if len(lengths) == len(largest) and len(set(lengths)) > 1:
        groups["size_slope_short"], groups["size_slope_long"] = _halves(np.array(lengths))
    slopes = {}
    for name, indices in groups.items():
        means = []
        for model in models:
            chosen = (answers[model][index] for index in indices.tolist())
            means.append(np.mean([s.kl_terms() for s in chosen if s.runs > 1] or [(0, 0)], 0))
        for term, values in zip(("bias", "variance"), np.transpose(means).tolist(), strict=True):
            slopes[f"{name}.{term}"] = _log_log_slope(sorted(sizes.values()), values)
    return {name: slope for name, slope in slopes.items() if np.isfinite(slope)}


def _halves(lengths: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Index the shorter and longer halves. They are equal in size, or one would vary less."""
    order, size = np.argsort(lengths, kind="stable"), len(lengths) // 2
    return order[:size], order[len(order) - size :]


def _log_log_slope(xs: Sequence[float], ys: Sequence[float]) -> float:
    is_defined = len(xs) > 1 and min(ys) > 0
    return float(np.polyfit(np.log(xs), np.log(ys), 1)[0]) if is_defined else np.nan
