"""Ask a model for colour words: in English, and along a chain of in-context learners.

The chains follow the iterated learning of arXiv 2509.08093, with different prompts and terms.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from headwater.compute.protocols import LanguageModel
from headwater.records.schema import exchange
from headwater.stats.intervals import Floats

Words = NDArray[Any]  # [chips]: the index of each chip's word
# Given the indices of some chips and their words, a learner names every chip.
Learner = Callable[[Words, Words], Words]

ENGLISH_TERMS = [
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
    """Return the one-hot [chips, words] array."""
    return np.asarray(words[:, None] == np.unique(words), float)


def name_in_english(model: LanguageModel, srgb: Floats, wording: str) -> Words:
    """Ask for each chip's English term. Answers that are none of them count as one more word."""
    prompts = [wording.format(*map(int, chip)) for chip in srgb]
    return _likeliest(model, prompts, [term.capitalize() for term in ENGLISH_TERMS])


def in_context_learner(model: LanguageModel, srgb: Floats, size: int) -> Learner:
    """Return a learner that prompts the model with labelled examples, never mentioning colour.

    Its `size` pseudo-words have equally many tokens where possible, so that none has a head start.
    """
    lengths = {word: model.length_of(word) for word in _PSEUDO_WORDS}
    usual_length = Counter(lengths.values()).most_common(1)[0][0]
    vocabulary = sorted(lengths, key=lambda word: lengths[word] != usual_length)[:size]
    features = [" ".join(str(int(value)) for value in chip) for chip in srgb]

    def learn(shown: Words, words: Words) -> Words:
        examples = "Each line has an item's three features and its label."
        for chip, word in zip(shown, words, strict=True):
            examples += f"\n{features[chip]}: {vocabulary[word]}"
        prompts = [f"{examples}\nGive only the label for {chip}" for chip in features]
        in_use = np.unique(words)
        chosen = _likeliest(model, prompts, [vocabulary[word] for word in in_use])
        # A chip whose answer could not be parsed gets the commonest word.
        return np.where(chosen < 0, np.bincount(words).argmax(), in_use[chosen])

    return learn


def nearest_neighbour(lab: Floats) -> Learner:
    return lambda shown, words: words[cdist(lab, lab[shown]).argmin(1)]


def run_chain(
    learner: Learner, chips: int, size: int, generations: int, seed: Sequence[int]
) -> list[Words]:
    """Return random words, then what each generation learns from a sample of the one before."""
    rng = np.random.default_rng(seed)
    chain = [rng.permutation(chips) % size]
    for _ in range(generations):
        shown = rng.permutation(chips)[: _SHOWN_PER_WORD * len(np.unique(chain[-1]))]
        words = chain[-1][shown]
        chain.append(learner(shown, words) if len(set(words)) > 1 else np.full(chips, words[0]))
    return chain


def learnability(learner_for: Callable[[int], Learner], lab: Floats, seed: int) -> Floats:
    """Teach four words for the quadrants of hue. Return 1 for each unseen chip that is named right.

    It is the chains' positive control: what a learner cannot pass on says nothing of its bias.
    """
    words = 2 * (lab[:, 1] > np.median(lab[:, 1])) + (lab[:, 2] > np.median(lab[:, 2]))
    order = np.random.default_rng(seed).permutation(len(lab))
    shown, unseen = np.split(order, [min(4 * _SHOWN_PER_WORD, len(lab) // 2)])
    return np.asarray(learner_for(4)(shown, words[shown]) == words, float)[unseen]


def rotations(words: Words, cells: Sequence[tuple[str, int]]) -> list[Words]:
    """Return the words at every turn round the hue circle. The greys, in column 0, do not move."""
    hues = max(column for _, column in cells)
    chip_in = {cell: chip for chip, cell in enumerate(cells)}
    rotated = []
    for turn in range(1, hues):
        moved = [(row, (col + turn - 1) % hues + 1 if col else 0) for row, col in cells]
        sources = [chip_in.get(cell, chip) if cell[1] else chip for chip, cell in enumerate(moved)]
        rotated.append(words[sources])
    return rotated


def _likeliest(model: LanguageModel, prompts: Sequence[str], options: Sequence[str]) -> Words:
    """Return the index of each prompt's likeliest option, or -1 if the answer was none of them."""
    answers = model.option_probabilities(
        [exchange(prompt) for prompt in prompts], [options] * len(prompts)
    )
    return np.array([int(np.argmax(answer)) if answer else -1 for answer in answers])
