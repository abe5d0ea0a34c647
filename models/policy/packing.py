"""Lay conversations out as a prefix tree in one sequence, so that no prefix is computed twice.

    conversations   S P x y    S P x z w    S Q v
    rows            S P x z Q               (a last token predicts nothing, so it needs no row)
    positions       0 1 2 3 1

Rows are in depth-first order, so a row's descendants follow it without a gap. A row sees its
ancestors and itself.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from headwater.hashing import digest
from headwater.models.loading import padded_length
from headwater.models.policy.rendering import TokenizedExample, TokenizedSequence, shared_length
from headwater.records.examples import Reply

PrefixGroup = list[
    TokenizedExample
]  # examples that share a prompt or a chat, and are always computed together

# On a CPU, longer sequences spend more on masked attention than they save on products.
PACK_ROWS = {"cpu": 384, "cuda": 4096}
_LARGEST_FAMILY = 16


class Pack:
    def __init__(self, sides: Iterable[TokenizedSequence]) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: dict[TokenizedSequence, list[int]] = {}  # the row of each token but the last
        path: list[int] = []
        previous: Sequence[int] = ()
        for side in sorted(set(sides), key=lambda side: side.tokens[:-1]):
            needed = side.tokens[:-1]
            shared, first = shared_length(previous, needed), len(self.tokens)
            self.tokens += needed[shared:]
            self.positions += range(shared, len(needed))
            path = self.paths[side] = path[:shared] + list(range(first, len(self.tokens)))
            previous = needed

    def inputs(self, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
        """What a transformer takes. The few rows that round up the length see only themselves."""
        size = padded_length(len(self.tokens))
        padding = [0] * (size - len(self.tokens))
        last_descendant = torch.arange(size)
        for path in self.paths.values():
            last_descendant[path] = path[-1]
        rows = torch.arange(size, device=device)
        visible = (rows <= rows[:, None]) & (rows[:, None] <= last_descendant.to(device))
        mask = torch.where(visible, 0.0, torch.finfo(dtype).min).to(dtype)
        return {
            "input_ids": torch.tensor([self.tokens + padding], device=device),
            "position_ids": torch.tensor([self.positions + padding], device=device),
            "attention_mask": mask[None, None],
        }

    def predictions(self, side: TokenizedSequence) -> list[tuple[int, int]]:
        """Each scored token, after the row that predicts it."""
        steps = zip(self.paths[side], side.tokens[1:], side.scored[1:], strict=True)
        return [(row, token) for row, token, scored in steps if scored]


def sides_of(examples: Iterable[TokenizedExample]) -> list[TokenizedSequence]:
    return [side for example in examples for side in example.sides]


def lengths_of(sides: Iterable[TokenizedSequence]) -> list[int]:
    return [sum(side.scored[1:]) for side in sides]


def distinct_tokens(sides: Iterable[TokenizedSequence]) -> int:
    """The rows that a pack of these would have."""
    ordered = [(), *sorted({side.tokens[:-1] for side in sides})]
    return sum(len(b) - shared_length(a, b) for a, b in pairwise(ordered))


def families(examples: Iterable[TokenizedExample]) -> list[PrefixGroup]:
    """The members of each are in an order that depends on their tokens alone."""
    by_root = defaultdict(list)
    for example in sorted(examples, key=lambda example: example.sides):
        lesson = example.lesson
        is_turn = isinstance(lesson, Reply) and (lesson.feedback or len(lesson.prompt) > 2)
        by_root[lesson.origin.id if is_turn else digest(lesson.prompt)].append(example)
    return [
        members[start : start + _LARGEST_FAMILY]
        for members in by_root.values()
        for start in range(0, len(members), _LARGEST_FAMILY)
    ]


def fill(families: Sequence[PrefixGroup], budget: int) -> Iterator[list[PrefixGroup]]:
    """Consecutive families, up to `budget` rows beyond the prefix that they all share."""
    taken: list[PrefixGroup] = []
    for family in families:
        sides = [side for own in [*taken, family] for side in sides_of(own)]
        common = shared_length(min(sides).tokens, max(sides).tokens)
        if taken and distinct_tokens(sides) - common > budget:
            yield taken
            taken = []
        taken.append(family)
    if taken:
        yield taken
