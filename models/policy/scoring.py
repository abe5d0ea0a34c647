"""The log-probability of each reply, on the fast path or on the plain one."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from headwater.models.layers import stack_of, starting_from, states_below
from headwater.models.loading import padded_length
from headwater.models.policy.head import token_log_probs
from headwater.models.policy.packing import Pack, lengths_of
from headwater.models.policy.rendering import TokenizedSequence
from headwater.progress import log

_PROBE = [
    TokenizedSequence(tokens, (False, False, *[True] * (len(tokens) - 2)))
    for tokens in [(3, 4, 5, 7, 8, 9, 10), (3, 4, 5, 11, 12, 13), (3, 6, 2, 7, 8), (9, 2, 4)]
]


@dataclass(frozen=True)
class Reading:
    """One forward pass, with an entry for each scored token, side after side."""

    log_probs: Tensor
    tokens: Tensor
    rows: Tensor  # where in the pass each was predicted
    states: Tensor  # [entries, width]: the last layer's output there
    distributions: Tensor  # [entries, vocabulary], as log-probabilities; empty unless asked for


def plain_log_probs(model: Any, sides: Sequence[TokenizedSequence]) -> Tensor:
    """[sides], from one ordinary forward pass each."""
    sums = []
    for side in sides:
        tokens, scored = (torch.tensor(part, device=model.device) for part in side)
        logits = model(input_ids=tokens[None], use_cache=False).logits[0, :-1][scored[1:]]
        sums.append(-cross_entropy(logits.float(), tokens[scored], reduction="sum"))
    return torch.stack(sums)


def window_of(model: Any) -> float:
    """How far back the model's most short-sighted layer sees."""
    config = model.config.get_text_config()
    names = ("sliding_window", "window_size", "attention_chunk_size")
    return min(filter(None, (getattr(config, name, None) for name in names)), default=float("inf"))


def tolerance_for(model: Any) -> float:
    exact = model.dtype == torch.float32 and not torch.is_autocast_enabled(model.device.type)
    return 1e-4 if exact else 2e-2


class Scorer:
    """Takes each shortcut only where, on a probe, it gives the plain path's answer."""

    def __init__(self, model: Any, frozen_layers: int = 0) -> None:
        self.model, self._window = model, window_of(model)
        self._layers = stack_of(model)[1]
        self._warned = False
        with torch.no_grad():
            self._expected = plain_log_probs(model, _PROBE)
        # A model that scales or caps its logits must apply its own head.
        self._own_head = False
        self._own_head = not self._agrees(lambda pack: self._packed(pack, _PROBE))
        self.packs = not self._own_head or self._agrees(lambda pack: self._packed(pack, _PROBE))
        self.frozen_layers = frozen_layers
        if frozen_layers and not (
            self.packs and self._agrees(lambda p: self._packed(p, _PROBE, self.lower_states(p)))
        ):
            self.frozen_layers = 0
            log.info("This architecture cannot start part of the way up: computing every layer.")
        if not self.packs:
            log.info("This architecture cannot share a prefix between texts: using the plain path.")

    def __call__(
        self, sides: Sequence[TokenizedSequence], lower: Callable[[Pack], Tensor] | None = None
    ) -> Tensor:
        """[sides]. `lower` gives what the frozen layers make of a pack."""
        if not self.is_fast(sides):
            return plain_log_probs(self.model, sides)
        pack = Pack(sides)
        return self._packed(pack, sides, lower(pack) if lower and self.frozen_layers else None)

    def is_fast(self, sides: Sequence[TokenizedSequence]) -> bool:
        """Our mask replaces the model's own, which is safe only for what fits in its window."""
        lengths = [len(side.tokens) for side in sides]
        # GPT-Neo counts its window in rows, where the others count in positions.
        by_rows = hasattr(self.model.config, "window_size")
        fits = (sum(lengths) if by_rows else max(lengths)) <= self._window
        if self.packs and not fits and not self._warned:
            self._warned = True
            log.info("Texts longer than the model's sliding window take the plain path.")
        return self.packs and fits

    @torch.no_grad()
    def lower_states(self, pack: Pack) -> Tensor:
        inputs = pack.inputs(self.model.device, self.model.dtype)
        return states_below(self.model, self._layers[self.frozen_layers], inputs)

    def read(
        self, sides: Sequence[TokenizedSequence], temperature: float, whole: bool = False
    ) -> Reading:
        """Token by token. Off the fast path, it takes one side at a time."""
        return self._read(Pack(sides), sides, temperature, whole, plain=not self.is_fast(sides))

    def _packed(
        self, pack: Pack, sides: Sequence[TokenizedSequence], lower: Tensor | None = None
    ) -> Tensor:
        frozen = self._layers[: self.frozen_layers] if lower is not None else None
        with starting_from(frozen, lower) if frozen and lower is not None else nullcontext():
            per_token = self._read(pack, sides).log_probs
        return torch.stack([part.sum() for part in per_token.split(lengths_of(sides))])

    def _read(
        self,
        pack: Pack,
        sides: Sequence[TokenizedSequence],
        temperature: float = 1.0,
        whole: bool = False,
        plain: bool = False,
    ) -> Reading:
        model, head = self.model, self.model.get_output_embeddings()
        predictions = [own for side in sides for own in pack.predictions(side)]
        places, tokens = torch.tensor(predictions, device=model.device).T
        kept, rows = places.unique(return_inverse=True)
        kept = torch.nn.functional.pad(kept, (0, padded_length(len(kept)) - len(kept)))
        inputs: dict[str, Any] = {"use_cache": False}
        if plain:
            inputs["input_ids"] = torch.tensor([pack.tokens], device=model.device)
            output = model(**inputs, output_hidden_states=True)
            states, logits = output.hidden_states[-1][0, kept], output.logits[0, kept]
        elif self._own_head:
            inputs |= pack.inputs(model.device, model.dtype)
            output = model(**inputs, logits_to_keep=kept, output_hidden_states=True)
            states, logits = output.hidden_states[-1][0, kept], output.logits[0]
        else:
            inputs |= pack.inputs(model.device, model.dtype)
            states = model.base_model(**inputs).last_hidden_state[0, kept]
            if not whole:
                log_probs = token_log_probs(head, states, rows, tokens, temperature)
                return Reading(log_probs, tokens, places, states.detach()[rows], torch.empty(0))
            logits = head(states)
        each = (logits.float() / temperature).log_softmax(-1)
        distributions = each.detach()[rows] if whole else torch.empty(0)
        return Reading(each[rows, tokens], tokens, places, states.detach()[rows], distributions)

    def _agrees(self, score: Callable[[Pack], Tensor]) -> bool:
        """Recurrent layers and positions taken from the mask both give a different answer."""
        try:
            with torch.no_grad():
                return torch.allclose(
                    score(Pack(_PROBE)), self._expected, tolerance_for(self.model)
                )
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
            return False
