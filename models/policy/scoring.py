"""The log-probability of each reply: packed as a prefix tree, or in plain forward passes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from headwater.models.layers import layer_stack, starting_from, states_before
from headwater.models.loading import padded_length
from headwater.models.policy.head import token_log_probs
from headwater.models.policy.packing import Pack, lengths_of
from headwater.models.policy.rendering import TokenizedSequence
from headwater.progress import log

Sequences = Sequence[TokenizedSequence]
LowerStates = Callable[[Pack], Tensor]

EMPTY = torch.empty(0)
_PROBE = [
    TokenizedSequence.join(tokens[:2], tokens[2:])
    for tokens in [(3, 4, 5, 7, 8, 9, 10), (3, 4, 5, 11, 12, 13), (3, 6, 2, 7, 8), (9, 2, 4)]
]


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


def tolerance_for(model: Any) -> float:
    """Return the relative error within which a shortcut counts as agreeing with the plain path."""
    exact = model.dtype == torch.float32 and not torch.is_autocast_enabled(model.device.type)
    return 1e-4 if exact else 2e-2


class Scorer:
    """Scores replies, taking each shortcut only if it agrees with the plain path on a probe."""

    def __init__(self, model: Any, frozen_layers: int = 0) -> None:
        self.model, self._window = model, attention_window(model)
        self._layers = layer_stack(model)[1]
        self.frozen_layers, self._warned = frozen_layers, False
        with torch.no_grad():
            self._expected = plain_log_probs(model, _PROBE)
        # A model that scales or caps its logits must apply its own head.
        self._uses_model_head = False
        self._uses_model_head = not self._passes_probe()
        self.packs = not self._uses_model_head or self._passes_probe()
        if frozen_layers and not (self.packs and self._passes_probe(self.lower_states)):
            self.frozen_layers = 0
            log.info("This architecture cannot skip its frozen layers: computing every layer.")
        if not self.packs:
            log.info("This architecture cannot share a prefix between texts: using the plain path.")

    def __call__(self, sequences: Sequences, lower: LowerStates | None = None) -> Tensor:
        """Return each reply's log-probability. `lower` gives the frozen layers' output."""
        if not self.is_fast(sequences):
            return plain_log_probs(self.model, sequences)
        return self._packed(sequences, lower if self.frozen_layers else None)

    def is_fast(self, sequences: Sequences) -> bool:
        """Say whether these can be packed. Our mask ignores the window, so they must fit in it."""
        lengths = [len(sequence.tokens) for sequence in sequences]
        # GPT-Neo counts its window in rows, where the others count in positions.
        by_rows = hasattr(self.model.config, "window_size")
        fits = (sum(lengths) if by_rows else max(lengths)) <= self._window
        if self.packs and not fits and not self._warned:
            self._warned = True
            log.info("Texts longer than the model's sliding window take the plain path.")
        return self.packs and fits

    @torch.no_grad()
    def lower_states(self, pack: Pack) -> Tensor:
        """Return the frozen layers' output for a pack."""
        inputs = pack.inputs(self.model.device, self.model.dtype)
        return states_before(self.model, self._layers[self.frozen_layers], **inputs)

    def read(self, sequences: Sequences, temperature: float, whole: bool = False) -> TokenScores:
        """Score each token, with its `whole` distribution if asked.

        Unless `is_fast`, this takes only one sequence.
        """
        plain = not self.is_fast(sequences)
        return self._read(Pack(sequences), sequences, temperature, whole, plain)

    def _packed(self, sequences: Sequences, lower: LowerStates | None) -> Tensor:
        pack, frozen = Pack(sequences), self._layers[: self.frozen_layers]
        with starting_from(frozen, lower(pack)) if lower else nullcontext():
            per_token = self._read(pack, sequences, 1.0, whole=False, plain=False).log_probs
        return torch.stack([reply.sum() for reply in per_token.split(lengths_of(sequences))])

    def _read(
        self, pack: Pack, sequences: Sequences, temperature: float, whole: bool, plain: bool
    ) -> TokenScores:
        model, head = self.model, self.model.get_output_embeddings()
        predictions = [pair for sequence in sequences for pair in pack.predictions(sequence)]
        pack_rows, tokens = torch.tensor(predictions, device=model.device).T
        kept, rows = pack_rows.unique(return_inverse=True)
        kept = torch.nn.functional.pad(kept, (0, padded_length(len(kept)) - len(kept)))
        if plain:
            ids = torch.tensor([pack.tokens], device=model.device)
            output = model(input_ids=ids, use_cache=False, output_hidden_states=True)
            states, logits = output.hidden_states[-1][0, kept], output.logits[0, kept]
        elif self._uses_model_head:
            inputs = pack.inputs(model.device, model.dtype) | {"logits_to_keep": kept}
            output = model(**inputs, use_cache=False, output_hidden_states=True)
            states, logits = output.hidden_states[-1][0, kept], output.logits[0]
        else:
            inputs = pack.inputs(model.device, model.dtype)
            states = model.base_model(**inputs, use_cache=False).last_hidden_state[0, kept]
            if not whole:
                log_probs = token_log_probs(head, states, rows, tokens, temperature)
                return TokenScores(log_probs, tokens, pack_rows, states.detach()[rows])
            logits = head(states)
        log_softmax = (logits.float() / temperature).log_softmax(-1)
        distributions = log_softmax.detach()[rows] if whole else EMPTY
        log_probs = log_softmax[rows, tokens]
        return TokenScores(log_probs, tokens, pack_rows, states.detach()[rows], distributions)

    @torch.no_grad()
    def _passes_probe(self, lower: LowerStates | None = None) -> bool:
        """Compare packed with plain. Recurrent layers, and positions taken from the mask, fail."""
        try:
            scores = self._packed(_PROBE, lower)
            return torch.allclose(scores, self._expected, tolerance_for(self.model))
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
            return False
