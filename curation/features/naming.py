"""Name a feature, and test any description against the features.

A description gives each pair a mark: 1 if it fits the first reply better, -1 if the second, else 0.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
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
_MOST_PHRASES = 4
_FEWEST_PROMPTS = 3  # whose replies a phrase must tell apart, so that no name quotes one person
_LEAST_GAIN = 0.04  # in correlation, for a further phrase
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
class Name:
    text: str  # it completes "the reply ..."
    sign: int  # -1 where it describes the reply that scores lower on the feature
    fidelity: float  # its correlation with the feature, on pairs that had no part in choosing it
    p_value: float
    pairs: int


def correlations(marks: Floats, codes: Floats) -> Floats:
    """With each column. Every pair counts both ways round, which centres both on zero."""
    sizes = np.linalg.norm(marks) * np.linalg.norm(codes, axis=0)
    return np.asarray(marks @ codes / np.where(sizes > 0, sizes, 1))


class Describer:
    def __init__(
        self, contrasts: Sequence[Contrast], model: LanguageModel | None, checked_pairs: int
    ) -> None:
        self._contrasts, self._model, self._most = contrasts, model, checked_pairs
        halves = np.array([int(digest(own.opening), 16) % 2 for own in contrasts])
        self._choosing, self._checking = np.flatnonzero(halves == 0), np.flatnonzero(halves == 1)

    def name(self, codes: Floats) -> Name:
        """Chosen on half of the prompts, and tested where the feature is active in the rest."""
        proposed = self._ask(codes) if self._model else self._contrast(codes)
        places = self._strongest(codes, self._checking, self._most)
        if not proposed or len(places) < 3:
            return Name(
                proposed[0] if proposed else "has no name",
                proposed[1] if proposed else 1,
                0.0,
                1.0,
                0,
            )
        text, sign = proposed
        r = float(np.clip(sign * correlations(self.marks(text, places), codes[places]), -1, 1))
        t = r * np.sqrt((len(places) - 1) / max(1 - r * r, 1e-12))
        return Name(text, sign, r, float(stdtr(len(places) - 1, -t)), len(places))

    def match(self, description: str, codes: Floats) -> tuple[int, float]:
        """The feature that a description fits best, and their correlation, which has a sign."""
        places: Sequence[int] = range(len(codes))
        if not is_mechanical(description):  # each mark costs a call
            each = max(3, self._most // codes.shape[1])
            everything = np.arange(len(codes))
            places = sorted(
                {at for own in codes.T for at in self._strongest(own, everything, each)}
            )
        found = correlations(self.marks(description, places), codes[places])
        best = int(np.abs(found).argmax())
        return best, float(found[best])

    def marks(self, description: str, places: Sequence[int]) -> Floats:
        pairs = [self._contrasts[at] for at in places]
        if not is_mechanical(description):
            return np.array([self._judged(description, pair) for pair in pairs], float)
        fits = _STYLES.get(description) or _saying(re.findall(r'"([^"]+)"', description))
        gaps = np.array([float(fits(pair.first)) - float(fits(pair.second)) for pair in pairs])
        return np.asarray(np.sign(gaps) * (np.abs(gaps) > 0.2))

    def _contrast(self, codes: Floats) -> tuple[str, int] | None:
        """A style, or the few phrases whose presence best follows the feature."""
        own, places = codes[self._choosing], self._choosing.tolist()
        found = [
            (sign * float(correlations(self.marks(style, places), own)), style, sign)
            for style in _STYLES
            for sign in (1, -1)
        ]
        for sign in (1, -1):
            fit, phrases = self._best_phrases(sign * own)
            found.append((fit, "says " + " or ".join(f'"{phrase}"' for phrase in phrases), sign))
        fit, text, sign = max(found)
        return (text, sign) if fit > 0 else None

    def _best_phrases(self, codes: Floats) -> tuple[float, list[str]]:
        phrases, sides = self._phrases
        fit, chosen, covered = 0.0, list[str](), np.zeros((2, len(codes)), bool)
        scores = {
            p: (codes[a].sum() - codes[b].sum()) / np.sqrt(n) for p, (a, b, n) in sides.items()
        }
        # Of phrases that do equally well, the longest reads best.
        leaders = sorted(phrases, key=lambda p: (-round(scores[p], 9), -len(p), p))[:100]
        while leaders and len(chosen) < _MOST_PHRASES:
            trials = []
            for phrase in leaders:
                trial = covered.copy()
                trial[0, sides[phrase][0]] = trial[1, sides[phrase][1]] = True
                trials.append(trial)
            fits = [float(correlations(trial[0] * 1.0 - trial[1], codes)) for trial in trials]
            if (best := max(fits)) < fit + _LEAST_GAIN:
                break
            fit, covered = best, trials[fits.index(best)]
            chosen.append(leaders[fits.index(best)])
        return fit, chosen

    @cached_property
    def _phrases(self) -> tuple[list[str], dict[str, tuple[list[int], list[int], int]]]:
        """For each phrase, the choosing pairs whose first and whose second reply hold it."""
        holders: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        prompts: dict[str, set[str]] = defaultdict(set)
        telling: Counter[str] = Counter()
        # Among thousands of rare phrases, some would fit any feature by chance.
        fewest = min(max(_FEWEST_PROMPTS, len(self._choosing) // 80), 20)
        for at, place in enumerate(self._choosing.tolist()):
            pair = self._contrasts[place]
            first, second = _phrases_in(pair.first), _phrases_in(pair.second)
            for side, own in enumerate((first, second)):
                for phrase in own:
                    holders[phrase][side].append(at)
            telling.update(first ^ second)
            for phrase in first ^ second:
                if len(prompts[phrase]) < fewest:
                    prompts[phrase].add(pair.opening)
        common = [phrase for phrase, own in prompts.items() if len(own) >= fewest]
        return common, {phrase: (*holders[phrase], telling[phrase]) for phrase in common}

    def _ask(self, codes: Floats) -> tuple[str, int] | None:
        """Several proposals from the strongest pairs, of which the next strongest pick one."""
        assert self._model
        places = self._strongest(codes, self._choosing, _EXAMPLES + self._most // _PROPOSALS)
        shown, trial = places[:_EXAMPLES], places[_EXAMPLES:] or places
        found = []
        for number in range(_PROPOSALS if shown else 0):
            sign, examples = (-1) ** number, []  # either end may be the easier to describe
            for at in shown:
                pair = self._contrasts[at]
                a, b = (pair.first, pair.second)[:: 1 if sign * codes[at] > 0 else -1]
                examples.append(f"Reply A: {a[:_EXCERPT]}\nReply B: {b[:_EXCERPT]}")
            asked = [Message(role="user", content=_PROPOSE.format(examples="\n\n".join(examples)))]
            owners = [[row for at in shown for row in self._contrasts[at].ids]]
            [said] = self._model.generate([asked], 32, 0.7, number, owners)
            if (
                text := re.sub(r"(?i)^reply a\b", "", said.strip())
                .partition("\n")[0]
                .strip(" .:\"'")
            ):
                found.append(
                    (sign * float(correlations(self.marks(text, trial), codes[trial])), text, sign)
                )
        return max(found)[1:] if found else None

    def _judged(self, description: str, pair: Contrast) -> float:
        if self._model is None:
            raise InputError(
                "A description in your own words needs a language model to read it. Set"
                " preference_features.namer, or write it as a feature's name is written."
            )
        question = _MARK.format(
            pair.first[: 4 * _EXCERPT], pair.second[: 4 * _EXCERPT], description
        )
        try:  # The description may stem from other rows, so the answer is cached under none.
            choice = self._model.choose(
                [Message(role="user", content=question)], ["Reply A", "Reply B", "Neither"]
            )
        except RefusedError:
            return 0.0
        return {0: 1.0, 1: -1.0}.get(-1 if choice is None else choice, 0.0)

    @staticmethod
    def _strongest(codes: Floats, among: "np.typing.NDArray[np.intp]", count: int) -> list[int]:
        active = among[codes[among] != 0]
        return list(active[np.argsort(-np.abs(codes[active]), kind="stable")][:count].tolist())


def is_mechanical(description: str) -> bool:
    """Whether it can be tested without a language model."""
    return description in _STYLES or bool(_SAYS.fullmatch(description))


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("’", "'"))


def _phrases_in(text: str) -> set[str]:
    words = _words(text)
    return {" ".join(words[at : at + n]) for n in (1, 2, 3) for at in range(len(words) - n + 1)}


def _saying(phrases: Sequence[str]) -> Callable[[str], bool]:
    wanted = [f" {' '.join(_words(phrase))} " for phrase in phrases]

    def says(text: str) -> bool:
        spaced = f" {' '.join(_words(text))} "
        return any(phrase in spaced for phrase in wanted)

    return says
