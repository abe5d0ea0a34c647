"""Name a feature, and test any description against the features.

A description gives each pair a mark: 1 if it fits the first reply better, -1 if the second, else 0.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from headwater.compute.protocols import LanguageModel, RefusedError
from headwater.curation.features.contrasts import Contrast
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.records.schema import Message
from headwater.stats.intervals import Floats

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+(?:'\w+)?")
_SAYS = re.compile(r'says "[^"]+"(?: or "[^"]+")*')
_STYLES: dict[str, Callable[[str], float]] = {
    "is longer": lambda text: float(np.log1p(len(text))),
    "asks a question": lambda text: "?" in text,
    "has a list": lambda text: bool(re.search(r"(?m)^ {0,4}(?:[-*•]|\d{1,2}[.)]) ", text)),
    "has code": lambda text: "```" in text,
    "has numbers": lambda text: bool(re.search(r"\d", text)),
    "has a link": lambda text: "http" in text or "www." in text,
    "exclaims": lambda text: "!" in text,
    "has several paragraphs": lambda text: "\n\n" in text.strip(),
}
_MAX_PHRASES = 4
_MIN_PROMPTS = 3  # whose replies a phrase must tell apart, so that no name quotes one person
_MIN_GAIN = 0.04  # in correlation, for a further phrase
_PROPOSALS, _EXAMPLES, _EXCERPT = 5, 10, 400
_PROPOSE = """{examples}

In every example, reply A has one quality that reply B lacks. Complete this sentence with at most \
twelve words, and write nothing else.

Reply A"""
_MARK = """Reply A:
{}

Reply B:
{}

Of which reply is this more true: "the reply {}"?"""


@dataclass(frozen=True)
class FeatureName:
    text: str  # it completes "the reply ..."
    sign: int  # -1 where it describes the reply that scores lower on the feature
    fidelity: float  # its correlation with the feature, on pairs that had no part in choosing it
    p_value: float
    pairs: int


def correlations(marks: Floats, codes: Floats) -> Floats:
    """Correlate marks with each column of codes. Both have mean zero, as a pair has no order."""
    sizes = np.linalg.norm(marks) * np.linalg.norm(codes, axis=0)
    return np.asarray(marks @ codes / np.where(sizes > 0, sizes, 1))


class Describer:
    """Names features from the replies, and matches descriptions to features."""

    def __init__(
        self, contrasts: Sequence[Contrast], model: LanguageModel | None, checked_pairs: int
    ) -> None:
        self._contrasts, self._model, self._checked_pairs = contrasts, model, checked_pairs
        halves = np.array([int(digest(pair.opening), 16) % 2 for pair in contrasts])
        self._naming_half = np.flatnonzero(halves == 0)
        self._testing_half = np.flatnonzero(halves == 1)

    def name(self, codes: Floats) -> FeatureName:
        """Name a feature from half of the prompts, and test the name on the other half."""
        proposed = self._propose_by_model(codes) if self._model else self._propose_by_rules(codes)
        indices = self._strongest(codes, self._testing_half, self._checked_pairs)
        text, sign = proposed or ("has no name", 1)
        if not proposed or len(indices) < 3:
            return FeatureName(text, sign, 0.0, 1.0, 0)
        fit, count = self._fit(text, indices, codes)
        r, freedom = float(np.clip(sign * fit, -1, 1)), max(count - 1, 1)
        t = r * np.sqrt(freedom / max(1 - r * r, 1e-12))
        return FeatureName(text, sign, r, float(stdtr(freedom, -t)), count)

    def match(self, description: str, codes: Floats) -> tuple[int, float]:
        """Return the feature that a description fits best, and their signed correlation."""
        indices: Sequence[int] = range(len(codes))
        if not _is_rule_based(description):  # each mark costs a call
            per_feature = max(3, self._checked_pairs // codes.shape[1])
            all_pairs = np.arange(len(codes))
            strongest = (self._strongest(column, all_pairs, per_feature) for column in codes.T)
            indices = sorted(set().union(*strongest))
        fits, _ = self._fit(description, indices, codes)
        best = int(np.abs(fits).argmax())
        return best, float(fits[best])

    def _fit(self, description: str, indices: Sequence[int], codes: Floats) -> tuple[Floats, int]:
        """Correlate the marks with the codes, on the pairs that got a mark, and count those."""
        marks = self.marks(description, indices)
        if (marked := ~np.isnan(marks)).sum() < 2:
            return np.zeros(codes.shape[1:]), int(marked.sum())
        return correlations(marks[marked], codes[indices][marked]), int(marked.sum())

    def marks(self, description: str, indices: Sequence[int]) -> Floats:
        """Return 1 where the first reply fits better, -1 for the second, and NaN for no answer."""
        pairs = [self._contrasts[index] for index in indices]
        if not _is_rule_based(description):
            return np.array([self._mark_by_model(description, pair) for pair in pairs], float)
        fits = _STYLES.get(description) or _phrase_test(re.findall(r'"([^"]+)"', description))
        gaps = np.array([float(fits(pair.first)) - float(fits(pair.second)) for pair in pairs])
        return np.asarray(np.sign(gaps) * (np.abs(gaps) > 0.2))

    def _propose_by_rules(self, codes: Floats) -> tuple[str, int] | None:
        """Return the style or the phrases that best track the feature, and their sign."""
        half, indices = codes[self._naming_half], self._naming_half.tolist()
        proposals = [
            (sign * float(correlations(self.marks(style, indices), half)), style, sign)
            for style in _STYLES
            for sign in (1, -1)
        ]
        for sign in (1, -1):
            fit, phrases = self._best_phrases(sign * half)
            proposals.append(
                (fit, "says " + " or ".join(f'"{phrase}"' for phrase in phrases), sign)
            )
        fit, text, sign = max(proposals)
        return (text, sign) if fit > 0 else None

    def _best_phrases(self, codes: Floats) -> tuple[float, list[str]]:
        """Greedily pick phrases whose presence tracks the codes. Return the correlation too."""
        sides = self._phrases
        fit, chosen, covered = 0.0, list[str](), np.zeros((2, len(codes)), bool)
        scores = {
            p: (codes[a].sum() - codes[b].sum()) / np.sqrt(n) for p, (a, b, n) in sides.items()
        }
        # Of phrases that do equally well, the longest reads best.
        leaders = sorted(sides, key=lambda p: (-round(scores[p], 9), -len(p), p))[:100]
        while leaders and len(chosen) < _MAX_PHRASES:
            trials = []
            for phrase in leaders:
                trial = covered.copy()
                trial[0, sides[phrase][0]] = trial[1, sides[phrase][1]] = True
                trials.append(trial)
            fits = [float(correlations(trial[0] * 1.0 - trial[1], codes)) for trial in trials]
            if (best := max(fits)) < fit + _MIN_GAIN:
                break
            fit, covered = best, trials[fits.index(best)]
            chosen.append(leaders[fits.index(best)])
        return fit, chosen

    @cached_property
    def _phrases(self) -> dict[str, tuple[list[int], list[int], int]]:
        """Map each common phrase to the pairs whose first reply, and whose second, contains it.

        The third value counts the pairs in which only one reply does.
        """
        holders: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        prompts: dict[str, set[str]] = defaultdict(set)
        in_one_reply: Counter[str] = Counter()
        # Among thousands of rare phrases, some would fit any feature by chance.
        min_prompts = min(max(_MIN_PROMPTS, len(self._naming_half) // 80), 20)
        for position, index in enumerate(self._naming_half.tolist()):
            pair = self._contrasts[index]
            first, second = _phrases_in(pair.first), _phrases_in(pair.second)
            for side, phrases in enumerate((first, second)):
                for phrase in phrases:
                    holders[phrase][side].append(position)
            in_one_reply.update(first ^ second)
            for phrase in first ^ second:
                if len(prompts[phrase]) < min_prompts:
                    prompts[phrase].add(pair.opening)
        common = [phrase for phrase, openings in prompts.items() if len(openings) >= min_prompts]
        return {phrase: (*holders[phrase], in_one_reply[phrase]) for phrase in common}

    def _propose_by_model(self, codes: Floats) -> tuple[str, int] | None:
        """Sample names from the strongest pairs, and keep the best on the next strongest."""
        assert self._model
        indices = self._strongest(
            codes, self._naming_half, _EXAMPLES + self._checked_pairs // _PROPOSALS
        )
        shown, trial = indices[:_EXAMPLES], indices[_EXAMPLES:] or indices
        proposals = []
        for number in range(_PROPOSALS if shown else 0):
            sign, examples = (-1) ** number, []  # either end may be the easier to describe
            for index in shown:
                pair = self._contrasts[index]
                a, b = (pair.first, pair.second)[:: 1 if sign * codes[index] > 0 else -1]
                examples.append(f"Reply A: {a[:_EXCERPT]}\nReply B: {b[:_EXCERPT]}")
            request = Message(role="user", content=_PROPOSE.format(examples="\n\n".join(examples)))
            owners = [[row for index in shown for row in self._contrasts[index].ids]]
            [reply] = self._model.generate([[request]], 32, 0.7, number, owners)
            first_line = re.sub(r"(?i)^reply a\b", "", reply.strip()).partition("\n")[0]
            if text := first_line.strip(" .:\"'"):
                fit = sign * float(self._fit(text, trial, codes)[0])
                proposals.append((fit, text, sign))
        return max(proposals)[1:] if proposals else None

    def _mark_by_model(self, description: str, pair: Contrast) -> float:
        if self._model is None:
            raise InputError(
                "A description in your own words needs a language model to read it. Set"
                " preference_features.namer, or write it as a feature's name is written."
            )
        first, second = pair.first[: 4 * _EXCERPT], pair.second[: 4 * _EXCERPT]
        question = Message(role="user", content=_MARK.format(first, second, description))
        try:  # The description may stem from other rows, so the answer is cached under none.
            choice = self._model.choose([question], ["Reply A", "Reply B", "Neither"])
        except RefusedError:
            return np.nan
        return np.nan if choice is None else (1.0, -1.0, 0.0)[choice]

    @staticmethod
    def _strongest(codes: Floats, among: NDArray[np.intp], count: int) -> list[int]:
        active = among[codes[among] != 0]
        return list(active[np.argsort(-np.abs(codes[active]), kind="stable")][:count].tolist())


def _is_rule_based(description: str) -> bool:
    """Return whether a description can be tested without a language model."""
    return description in _STYLES or bool(_SAYS.fullmatch(description))


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("’", "'"))


def _phrases_in(text: str) -> set[str]:
    words = _words(text)
    return {" ".join(words[i : i + n]) for n in (1, 2, 3) for i in range(len(words) - n + 1)}


def _phrase_test(phrases: Sequence[str]) -> Callable[[str], bool]:
    wanted = [f" {' '.join(_words(phrase))} " for phrase in phrases]

    def says(text: str) -> bool:
        spaced = f" {' '.join(_words(text))} "
        return any(phrase in spaced for phrase in wanted)

    return says
