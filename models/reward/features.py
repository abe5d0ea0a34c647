"""The inputs of the linear reward model: a reply's embedding, its length, and its style."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from headwater.models.serving.style import NAMES, style
from headwater.records.comparisons import Comparison
from headwater.records.examples import Example
from headwater.records.schema import prompt_text, question_text, reply_text
from headwater.stats.intervals import Floats
from headwater.storage.cache import Owners

Embed = Callable[[Sequence[str], Owners], NDArray[np.float32]]

# The columns that follow the embedding. Stored weights are in this order, so add only at the end.
NAMED = ("length", "similarity", *NAMES)


def features(examples: Sequence[Example], embed: Embed) -> Floats:
    """Return the [examples, sides, features] of each reply. The examples must be of one kind."""
    sides = [side for example in examples for side in example.sides]
    replies = [reply_text(reply) for _, reply in sides]
    questions = [question_text(prompt) for prompt, _ in sides]
    owners = [example.origin.owners for example in examples for _ in example.sides] * 2
    embedded, asked = np.split(embed(replies + questions, owners).astype(np.float64), 2)
    lengths, similarities = np.log1p(list(map(len, replies))), (embedded * asked).sum(1)
    styles = list(map(style, (prompt_text(prompt) for prompt, _ in sides), questions, replies))
    columns = np.column_stack([embedded, lengths, similarities, styles])
    return columns.reshape(len(examples), -1, columns.shape[1])


def length_margins(compared: Sequence[Comparison]) -> Floats:
    """Return the better reply's log length minus the worse one's, or 0 for a lone reply."""
    ends = [(comparison.sides[0], comparison.sides[-1]) for comparison in compared]
    lengths = [[len(reply_text(reply)) for _, reply in sides] for sides in ends]
    return np.asarray(np.log1p(np.array(lengths, np.float64).reshape(-1, 2)) @ [1, -1])
