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

# Examples that share a prompt or a chat, and are always computed together.
PrefixGroup = list[TokenizedExample]

# On a CPU, longer sequences spend more on masked attention than they save on products.
PACK_ROWS = {"cpu": 384, "cuda": 4096}
_MAX_GROUP_SIZE = 16


class Pack:
    def __init__(self, sequences: Iterable[TokenizedSequence]) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: dict[TokenizedSequence, list[int]] = {}  # the row of each token but the last
        path: list[int] = []
        previous: Sequence[int] = ()
        for sequence in sorted(set(sequences), key=lambda sequence: sequence.tokens[:-1]):
            needed = sequence.tokens[:-1]
            shared, first = shared_length(previous, needed), len(self.tokens)
            self.tokens += needed[shared:]
            self.positions += range(shared, len(needed))
            path = self.paths[sequence] = path[:shared] + list(range(first, len(self.tokens)))
            previous = needed

    def inputs(self, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
        """Return a transformer's inputs. The few rows of padding attend only to themselves."""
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

    def predictions(self, sequence: TokenizedSequence) -> list[tuple[int, int]]:
        """Return (the row that predicts it, the token) for each token under the loss mask."""
        steps = zip(self.paths[sequence], sequence.tokens[1:], sequence.loss_mask[1:], strict=True)
        return [(row, token) for row, token, in_loss in steps if in_loss]


def examples_of(groups: Iterable[PrefixGroup]) -> list[TokenizedExample]:
    return [example for group in groups for example in group]


def sequences_of(examples: Iterable[TokenizedExample]) -> list[TokenizedSequence]:
    return [sequence for example in examples for sequence in example.sequences]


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


def split_into_passes(
    groups: Sequence[PrefixGroup], device: torch.device
) -> Iterator[list[PrefixGroup]]:
    """Yield runs of groups that have at most `PACK_ROWS` rows beyond their common prefix."""
    run: list[PrefixGroup] = []
    for group in groups:
        sequences = sequences_of(examples_of([*run, group]))
        common = shared_length(min(sequences).tokens, max(sequences).tokens)
        if run and distinct_tokens(sequences) - common > PACK_ROWS[device.type]:
            yield run
            run = []
        run.append(group)
    if run:
        yield run
