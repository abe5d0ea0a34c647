"""The log-probability of each reply: packed as a prefix tree, or in plain forward passes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from headwater.models.layers import checkpointing, layer_stack, starting_from, states_before
from headwater.models.loading import padded_length
from headwater.models.policy.attention import custom_attention
from headwater.models.policy.budget import Budget
from headwater.models.policy.head import token_log_probs
from headwater.models.policy.packing import Pack, lengths_of
from headwater.models.policy.rendering import TokenizedSequence
from headwater.progress import log

Sequences = Sequence[TokenizedSequence]
LowerStates = Callable[[Pack], Tensor]

EMPTY = torch.empty(0)
_PROBE = [(3, 4, 5, 7, 8, 9, 10), (3, 4, 5, 11, 12, 13), (3, 6, 2, 7, 8), (9, 2, 4)]


@dataclass(frozen=True)
class TokenScores:
    """The results of one forward pass for each token under the loss mask, in sequence order."""

    log_probs: Tensor
    tokens: Tensor
    rows: Tensor  # where in the pass each was predicted
    states: Tensor  # [tokens, width]: the last layer's output there
    distributions: Tensor = EMPTY  # [tokens, vocabulary] log-probabilities, if asked for


def plain_log_probs(model: Any, sequences: Sequences) -> Tensor:
    """Return each reply's log-probability, from one ordinary forward pass each."""
    sums = []
    for sequence in sequences:
        tokens, mask = (torch.tensor(field, device=model.device) for field in sequence)
        logits = model(input_ids=tokens[None], use_cache=False).logits[0, :-1][mask[1:]]
        sums.append(-cross_entropy(logits.float(), tokens[mask], reduction="sum"))
    return torch.stack(sums)


def attention_window(model: Any) -> float:
    """Return the shortest attention window among the model's layers, in tokens."""
    config = model.config.get_text_config()
    names = ("sliding_window", "window_size", "attention_chunk_size")
    return min(filter(None, (getattr(config, name, None) for name in names)), default=float("inf"))


def ordinary_tokens(model: Any, numbers: Sequence[int]) -> tuple[int, ...]:
    """Return tokens for a probe, from beyond the special ones that open a vocabulary.

    After those a model magnifies its rounding errors, so in bfloat16 a sound shortcut would fail.
    """
    size = len(model.get_input_embeddings().weight)
    return tuple((size // 64 + number) % size for number in numbers)


def tolerance_for(model: Any) -> float:
    """Return the relative error within which a shortcut counts as agreeing with the plain path."""
    exact = model.dtype == torch.float32 and not torch.is_autocast_enabled(model.device.type)
    return 1e-4 if exact else 2e-2


class Scorer:
    """Scores replies, taking each shortcut only if it agrees with the plain path on a probe."""

    def __init__(self, model: Any, frozen_layers: int = 0) -> None:
        self.model, self._window = model, attention_window(model)
        self._layers, self._warned = layer_stack(model)[1], False
        self.budget = Budget(model, len(self._layers), self._probe_memory)
        texts = (ordinary_tokens(model, numbers) for numbers in _PROBE)
        self._probe = [TokenizedSequence.join(text[:2], text[2:]) for text in texts]
        with torch.no_grad():
            self._expected = plain_log_probs(model, self._probe)
        self.packs, self.frozen_layers = False, 0
        # A model that scales or caps its logits must apply its own head.
        self._uses_model_head = False
        self._uses_model_head = not self._passes_probe()
        self.packs = True
        self.packs = self._passes_probe()
        if not self.packs:
            log.info("This architecture cannot share a prefix between texts: using the plain path.")
        self.frozen_layers = frozen_layers
        if frozen_layers and not (self.packs and self._passes_probe(self.lower_states)):
            self.frozen_layers = 0
            log.info("This architecture cannot skip its frozen layers: computing every layer.")

    def __call__(self, sequences: Sequences, lower: LowerStates | None = None) -> Tensor:
        """Return each reply's log-probability. `lower` gives the frozen layers' output."""
        if not self.is_fast(sequences):
            distinct = list(dict.fromkeys(sequences))
            recompute = self._must_recompute(sum(len(sequence.tokens) for sequence in distinct))
            reads = (self._read(Pack([one]), [one], recompute, plain=True) for one in distinct)
            sums = dict(zip(distinct, (read.log_probs.sum() for read in reads), strict=True))
            return torch.stack([sums[sequence] for sequence in sequences])
        pack, frozen = Pack(sequences), self._layers[: self.frozen_layers]
        recompute = self._must_recompute(len(pack.tokens))
        with starting_from(frozen, lower(pack)) if lower and frozen else nullcontext():
            per_token = self._read(pack, sequences, recompute).log_probs
        return torch.stack([reply.sum() for reply in per_token.split(lengths_of(sequences))])

    def is_fast(self, sequences: Sequences) -> bool:
        """Say whether these can be packed. Our attention has no window, so they must fit in it."""
        fits = max(len(sequence.tokens) for sequence in sequences) <= self._window
        if self.packs and not fits and not self._warned:
            self._warned = True
            log.info("Texts longer than the model's sliding window take the plain path.")
        return self.packs and fits

    @torch.no_grad()
    def lower_states(self, pack: Pack) -> Tensor:
        """Return the frozen layers' output for a pack."""
        inputs = pack.inputs(self.model.device)
        with custom_attention(self.model):
            return states_before(self.model, self._layers[self.frozen_layers], **inputs)

    def read(self, sequences: Sequences, temperature: float, whole: bool = False) -> TokenScores:
        """Score each token, with its `whole` distribution if asked.

        Unless `is_fast`, this takes only one sequence.
        """
        pack, plain = Pack(sequences), not self.is_fast(sequences)
        recompute = self._must_recompute(len(pack.tokens))
        return self._read(pack, sequences, recompute, plain, temperature, whole)

    def _must_recompute(self, rows: int) -> bool:
        return torch.is_grad_enabled() and self.budget.needs_checkpointing(rows)

    def _read(
        self,
        pack: Pack,
        sequences: Sequences,
        recompute: bool,
        plain: bool = False,
        temperature: float = 1.0,
        whole: bool = False,
    ) -> TokenScores:
        """Run one forward pass, with gradient checkpointing if `recompute`."""
        model, head = self.model, self.model.get_output_embeddings()
        predictions = [pair for sequence in sequences for pair in pack.predictions(sequence)]
        index_of = {row: index for index, row in enumerate(sorted(dict(predictions)))}
        kept = [*index_of, *[0] * (padded_length(len(index_of)) - len(index_of))]
        table = [(row, index_of[row], token) for row, token in predictions]
        pack_rows, indices, tokens = torch.tensor(table, device=head.weight.device).T
        inputs, logits = pack.inputs(model.device), None
        if plain:
            inputs = {"input_ids": inputs["input_ids"][:, : len(pack.tokens)]}
        attention = nullcontext if plain else partial(custom_attention, model)
        layers = self._layers[self.frozen_layers :] if recompute else self._layers[:0]
        with attention(), checkpointing(layers, attention):
            if self._uses_model_head:
                states, logits = _through_model_head(model, inputs, kept)
            else:
                states = model.base_model(**inputs, use_cache=False).last_hidden_state[0, kept]
        states = states.to(head.weight.device)
        if logits is None and not whole:
            log_probs = token_log_probs(head, states, indices, tokens, temperature)
            scores = [log_probs, tokens, pack_rows, states.detach()[indices]]
        else:
            logits = head(states) if logits is None else logits.to(states.device)
            log_softmax = (logits.float() / temperature).log_softmax(-1)
            scores = [log_softmax[indices, tokens], tokens, pack_rows, states.detach()[indices]]
            scores += [log_softmax.detach()[indices]] if whole else []
        return TokenScores(*(values.to(model.device) for values in scores))

    def _probe_memory(self, rows: int) -> None:
        sequence = TokenizedSequence.join([3], [4] * rows)
        self._read(Pack([sequence]), [sequence], recompute=False, plain=not self.packs)

    @torch.no_grad()
    def _passes_probe(self, lower: LowerStates | None = None) -> bool:
        """Compare with the plain path. Recurrent layers, and positions taken from a mask, fail."""
        try:
            scores = self(self._probe, lower)
            return torch.allclose(scores, self._expected, tolerance_for(self.model))
        except (RuntimeError, TypeError, ValueError, LookupError, AttributeError):
            return False


def _through_model_head(model: Any, inputs: Any, kept: list[int]) -> tuple[Tensor, Tensor]:
    """Return the last states and the logits of the kept rows, from the model's own head."""
    states = []

    def keep(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
        states.append(arguments[0][:, kept])
        return states[0]

    with model.get_output_embeddings().register_forward_pre_hook(keep):
        logits = model(**inputs, use_cache=False).logits
    return states[0][0], logits[0]
