"""Lay conversations out as a prefix tree in one sequence, so that no prefix is computed twice.

    conversations   S P x y    S P x z w    S Q v
    rows            S P x z Q               (a last token predicts nothing, so it needs no row)
    positions       0 1 2 3 1

Rows are in depth-first order, so a row's descendants follow it without a gap. A row sees its
ancestors and itself.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor

from headwater.hashing import digest
from headwater.models.loading import padded_length
from headwater.models.policy.attention import Branch, TreeAttention
from headwater.models.policy.rendering import TokenizedExample, TokenizedSequence, shared_length
from headwater.records.examples import Reply

# Examples that share a prompt or a chat, and are computed together where memory allows.
PrefixGroup = list[TokenizedExample]
Item = TypeVar("Item")

_MAX_GROUP_SIZE = 16


class Pack:
    def __init__(self, sequences: Iterable[TokenizedSequence]) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: dict[TokenizedSequence, list[int]] = {}  # the row of each token but the last
        self._branches: list[Branch] = []
        path: list[int] = []
        previous: Sequence[int] = ()
        for sequence in sorted(set(sequences), key=lambda sequence: sequence.tokens[:-1]):
            needed = sequence.tokens[:-1]
            shared, first = shared_length(previous, needed), len(self.tokens)
            self.tokens += needed[shared:]
            self.positions += range(shared, len(needed))
            path = self.paths[sequence] = path[:shared] + list(range(first, len(self.tokens)))
            previous = needed
            if first < len(self.tokens):
                ancestors = _spans(path[:shared])
                self._branches.append([*ancestors, slice(first, len(self.tokens))])

    def inputs(self, device: torch.device) -> dict[str, Any]:
        """Return the inputs of a transformer with `custom_attention`."""
        size = padded_length(len(self.tokens))
        padding = [0] * (size - len(self.tokens))
        *branches, (*ancestors, last) = self._branches  # the padding continues the last branch
        return {
            "input_ids": torch.tensor([self.tokens + padding], device=device),
            "position_ids": torch.tensor([self.positions + padding], device=device),
            "attention": TreeAttention([*branches, [*ancestors, slice(last.start, size)]]),
        }

    def predictions(self, sequence: TokenizedSequence) -> list[tuple[int, int]]:
        """Return (the row that predicts it, the token) for each token under the loss mask."""
        steps = zip(self.paths[sequence], sequence.tokens[1:], sequence.loss_mask[1:], strict=True)
        return [(row, token) for row, token, in_loss in steps if in_loss]


def examples_of(groups: Iterable[PrefixGroup]) -> list[TokenizedExample]:
    return [example for group in groups for example in group]


def sequences_of(examples: Iterable[TokenizedExample]) -> list[TokenizedSequence]:
    return [sequence for example in examples for side in example.sides for sequence in side]


def lengths_of(sequences: Iterable[TokenizedSequence]) -> list[int]:
    return [sum(sequence.loss_mask[1:]) for sequence in sequences]


def distinct_tokens(sequences: Iterable[TokenizedSequence]) -> int:
    """Count the rows that a pack of these sequences would have."""
    ordered = [(), *sorted({sequence.tokens[:-1] for sequence in sequences})]
    return sum(len(b) - shared_length(a, b) for a, b in pairwise(ordered))


def prefix_groups(examples: Iterable[TokenizedExample]) -> list[PrefixGroup]:
    """Group examples by prompt or chat. Their order depends on their tokens alone."""
    by_root = defaultdict(list)
    for example in sorted(examples, key=lambda example: example.sequences):
        raw = example.raw
        is_turn = isinstance(raw, Reply) and (raw.feedback or len(raw.prompt) > 2)
        by_root[raw.origin.id if is_turn else digest(raw.prompt)].append(example)
    return [
        members[start : start + _MAX_GROUP_SIZE]
        for members in by_root.values()
        for start in range(0, len(members), _MAX_GROUP_SIZE)
    ]


def runs_within(
    items: Iterable[Item], sequences: Callable[[Item], list[TokenizedSequence]], rows: int
) -> Iterator[list[Item]]:
    """Yield runs of items whose packs have at most this many rows. A larger item is alone."""
    run, packed = list[Item](), list[TokenizedSequence]()
    for item in items:
        if run and distinct_tokens(packed + sequences(item)) > rows:
            yield run
            run, packed = [], []
        run.append(item)
        packed += sequences(item)
    if run:
        yield run


def side_sums(examples: Sequence[TokenizedExample], scores: Tensor) -> Tensor:
    """Add the scores of `sequences_of(examples)` up into [examples, sides]."""
    sizes = [len(side) for example in examples for side in example.sides]
    return torch.stack([side.sum() for side in scores.split(sizes)]).view(len(examples), -1)


def _spans(rows: Sequence[int]) -> list[slice]:
    """Return rising rows as spans of consecutive ones."""
    runs = (list(run) for _, run in groupby(enumerate(rows), lambda step: step[1] - step[0]))
    return [slice(run[0][1], run[-1][1] + 1) for run in runs]
