"""The log-probability of each reply, on the fast path or on the plain one.

The fast path lays examples end to end in one sequence:

    tokens     prompt  chosen  rejected | prompt  chosen  rejected | padding
    positions  0 1 2   3 4     3 4 5    | 0 1     2 3 4   2        |

A mask lets a reply see its own prompt and itself, so each prompt is computed once, and the output
head runs only where a reply's token is predicted.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from headwater.models.loading import padded_length
from headwater.models.policy.rendering import Branch, Example
from headwater.progress import log
from headwater.records import Pair

_PROMPT = -1


def packed_log_probs(model: Any, examples: Sequence[Example]) -> Tensor:
    """[examples, replies]"""
    rows: list[tuple[int, int, int, int]] = []  # token, position, example, reply
    predictions: list[tuple[int, int]] = []  # the row that predicts, and the token it predicts
    counts = []
    for number, example in enumerate(examples):
        rows += [(token, at, number, _PROMPT) for at, token in enumerate(example.prompt)]
        prompt_end = len(rows) - 1
        for reply, branch in enumerate(example.branches):
            before = [prompt_end, *range(len(rows), len(rows) + len(branch.tokens) - 1)]
            steps = zip(before, branch.tokens, branch.scored, strict=True)
            predictions += [(row, token) for row, token, scored in steps if scored]
            counts.append(sum(branch.scored))
            # A reply's last token predicts nothing, so it need not be computed.
            rows += [
                (t, at, number, reply)
                for at, t in enumerate(branch.tokens[:-1], len(example.prompt))
            ]
    rows += [(0, 0, len(examples), _PROMPT)] * (padded_length(len(rows)) - len(rows))
    predictions += [(0, 0)] * (padded_length(len(predictions)) - len(predictions))

    tokens, positions, owner, reply_of = torch.tensor(rows, device=model.device).T
    predictors, targets = torch.tensor(predictions, device=model.device).T
    visible = (owner[:, None] == owner) & ((reply_of[:, None] == reply_of) | (reply_of == _PROMPT))
    mask = torch.zeros_like(visible, dtype=model.dtype)
    mask.masked_fill_(~visible.tril(), torch.finfo(model.dtype).min)
    logits = model(
        input_ids=tokens[None],
        position_ids=positions[None],
        attention_mask=mask[None, None],
        logits_to_keep=predictors,
        use_cache=False,
    ).logits[0]
    per_token = -torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
    sums = [part.sum() for part in per_token[: sum(counts)].split(counts)]
    return torch.stack(sums).view(len(examples), -1)


def plain_log_probs(model: Any, examples: Sequence[Example]) -> Tensor:
    """[examples, replies], from one ordinary forward pass per reply."""
    sums = []
    for example in examples:
        for branch in example.branches:
            tokens = torch.tensor(example.prompt + branch.tokens, device=model.device)
            logits = model(input_ids=tokens[None], use_cache=False).logits[0]
            start, scored = len(example.prompt), torch.tensor(branch.scored, device=model.device)
            logits, targets = logits[start - 1 : -1][scored], tokens[start:][scored]
            sums.append(
                -torch.nn.functional.cross_entropy(logits.float(), targets, reduction="sum")
            )
    return torch.stack(sums).view(len(examples), -1)


class Scorer:
    """Scores examples on the fast path wherever that gives the plain path's answer."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._can_pack = _packs_correctly(model)
        # Our mask replaces the model's own, which is safe only for what fits in its window.
        limits = ("sliding_window", "window_size", "attention_chunk_size")
        windows = [getattr(model.config.get_text_config(), name, None) for name in limits]
        self._window = min((window for window in windows if window), default=float("inf"))
        # On a CPU, longer sequences spend more on masked attention than they save on products.
        self._pack_tokens = min(512 if model.device.type == "cpu" else 2048, self._window)
        if not self._can_pack:
            log.info(
                "This architecture cannot share a prompt between replies: using the plain path."
            )

    def __call__(self, examples: Sequence[Example]) -> Tensor:
        fast = self._can_pack and sum(map(len, examples)) <= self._window
        return (packed_log_probs if fast else plain_log_probs)(self.model, examples)

    def packs(self, examples: Sequence[Example]) -> Iterator[list[Example]]:
        """Consecutive examples, grouped to make one forward pass each."""
        pack: list[Example] = []
        for example in examples:
            if pack and sum(map(len, pack)) + len(example) > self._pack_tokens:
                yield pack
                pack = []
            pack.append(example)
        if pack:
            yield pack


def _packs_correctly(model: Any) -> bool:
    """Try it. Recurrent layers and positions taken from the mask both give a different answer."""
    branches = Branch([7, 8, 9, 10], [True] * 4), Branch([11, 12, 13], [True] * 3)
    probe = [Example(Pair("probe", [], [], []), prompt, branches) for prompt in ([3, 4, 5], [6, 2])]
    with torch.inference_mode():
        expected = plain_log_probs(model, probe)
        try:
            found = packed_log_probs(model, probe)
        except (RuntimeError, TypeError, ValueError, IndexError):
            return False
    return torch.allclose(found, expected, rtol=1e-5 if model.dtype == torch.float32 else 2e-2)
