"""Ask a model for colour words: in English, and down a chain of in-context learners."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from headwater.compute.protocols import LanguageModel
from headwater.records.schema import exchange
from headwater.stats.intervals import Floats

Words = NDArray[Any]  # each chip's word, by its number
# From the chips that are shown and their words, to every chip's word.
Learner = Callable[[Words, Words], Words]

ENGLISH = [
    "black", "white", "grey", "red", "orange", "yellow", "green",
    "blue", "purple", "pink", "brown", "turquoise", "lavender", "maroon",
]  # fmt: skip
WORDINGS = [
    "In one word, what colour is rgb({}, {}, {})?",
    "Name the colour with these sRGB values: red {}, green {}, blue {}.",
    "Which basic colour word fits #{:02x}{:02x}{:02x}?",
]

_SHOWN_PER_WORD = 6
_PSEUDO_WORDS = [first + rest for rest in ("ep", "ov", "uk", "af") for first in "zvkdmtbnrlgf"]


def as_naming(words: Words) -> Floats:
    return np.asarray(words[:, None] == np.unique(words), float)


def name_in_english(model: LanguageModel, srgb: Floats, wording: str) -> Words:
    """An answer that is none of the terms counts as one more word."""
    asked = [exchange(wording.format(*map(int, chip))) for chip in srgb]
    options = [term.capitalize() for term in ENGLISH]
    return _likeliest(model.chances(asked, [options] * len(asked)))


def in_context_learner(model: LanguageModel, srgb: Floats, size: int) -> Learner:
    """It is told only of features. Words are equally long to it, so that none has a head start."""
    lengths = {word: model.length_of(word) for word in _PSEUDO_WORDS}
    usual = Counter(lengths.values()).most_common(1)[0][0]
    vocabulary = sorted(lengths, key=lambda word: lengths[word] != usual)[:size]
    features = [" ".join(str(int(value)) for value in chip) for chip in srgb]

    def learn(shown: Words, words: Words) -> Words:
        alive = np.unique(words)
        lines = [
            f"{features[chip]}: {vocabulary[word]}" for chip, word in zip(shown, words, strict=True)
        ]
        lesson = "\n".join(["Each line has an item's three features and its label.", *lines])
        asked = [exchange(f"{lesson}\nGive only the label for {own}") for own in features]
        chosen = _likeliest(
            model.chances(asked, [[vocabulary[word] for word in alive]] * len(asked))
        )
        # What it could not be understood on keeps the commonest word.
        return np.where(chosen < 0, np.bincount(words).argmax(), alive[chosen])

    return learn


def nearest_neighbour(lab: Floats) -> Learner:
    return lambda shown, words: words[cdist(lab, lab[shown]).argmin(1)]


def chain(
    learner: Learner, chips: int, size: int, generations: int, seed: Sequence[int]
) -> list[Words]:
    """A random system, and then each learner's from a sample of the one before."""
    random = np.random.default_rng(seed)
    systems = [random.permutation(chips) % size]
    for _ in range(generations):
        alive = len(np.unique(last := systems[-1]))
        shown = random.permutation(chips)[: _SHOWN_PER_WORD * alive]
        systems.append(
            learner(shown, last[shown])
            if len(set(last[shown])) > 1
            else np.full(chips, last[shown[0]])
        )
    return systems


def rotations(words: Words, places: Sequence[tuple[str, int]]) -> list[Words]:
    """The same system turned round the hue circle. Column 0 holds the greys, which stay."""
    hues, chip_at = max(column for _, column in places), {own: at for at, own in enumerate(places)}
    return [
        words[
            [
                chip_at.get((row, (col + turn - 1) % hues + 1), at) if col else at
                for at, (row, col) in enumerate(places)
            ]
        ]
        for turn in range(1, hues)
    ]


def _likeliest(chances: Sequence[Sequence[float] | None]) -> Words:
    return np.array([int(np.argmax(own)) if own else -1 for own in chances])
