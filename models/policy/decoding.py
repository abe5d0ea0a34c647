"""Next-token logits for a batch of growing texts, on the fast path or on the plain one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from headwater.models.loading import padded_length
from headwater.models.policy.attention import custom_attention
from headwater.models.policy.scoring import ordinary_tokens, tolerance_for

Prompt = tuple[int, ...]


class PlainDecoder:
    """Decodes one row at a time with the model's own cache, which suits any architecture."""

    def __init__(self, model: Any, prompts: Sequence[Prompt], max_new_tokens: int) -> None:
        self._model = model
        self._rows: list[tuple[Prompt, Any]] = [(prompt, None) for prompt in prompts]

    def start(self) -> Tensor:
        """Return the [rows, vocabulary] logits that follow the prompts."""
        return torch.stack([self._step(row, ()) for row in range(len(self._rows))])

    def extend(self, tokens: Tensor) -> Tensor:
        """Append one token to each row, and return the next logits."""
        return torch.stack([self._step(row, (token,)) for row, token in enumerate(tokens.tolist())])

    def keep(self, rows: list[int]) -> None:
        self._rows = [self._rows[row] for row in rows]

    def _step(self, row: int, new: Prompt) -> Tensor:
        text, past = self._rows[row]
        ids = torch.tensor([text + new if past is None else new], device=self._model.device)
        output = self._model(input_ids=ids, use_cache=True, **past or {})
        self._rows[row] = text + new, {"cache": output["cache"]} if "cache" in output else None
        return output.logits[0, -1]  # type: ignore[no-any-return]


class FastDecoder:
    """A batched `PlainDecoder` that reads each distinct prompt once, into preallocated buffers.

    transformers' own cache is copied at every step, and again for each head that shares a key.
    """

    def __init__(self, model: Any, prompts: Sequence[Prompt], max_new_tokens: int) -> None:
        self._model, self._prompts = model, prompts
        self._capacity = padded_length(max(map(len, prompts)) + max_new_tokens)
        self._lengths = torch.tensor(list(map(len, prompts)), device=model.device)
        self._buffers: dict[nn.Module, Tensor] = {}  # [2, rows, heads, capacity, width]
        self._prefill_rows: list[int] | None = None  # the rows whose prompt is being read

    def start(self) -> Tensor:
        logits, device = {}, self._model.device
        for prompt in dict.fromkeys(self._prompts):
            self._prefill_rows = [row for row, other in enumerate(self._prompts) if other == prompt]
            positions = torch.arange(len(prompt), device=device)
            [logits[prompt]] = self._forward(torch.tensor([prompt], device=device), positions[None])
        self._prefill_rows = None
        return torch.stack([logits[prompt] for prompt in self._prompts])

    def extend(self, tokens: Tensor) -> Tensor:
        slots = torch.arange(padded_length(int(self._lengths.max()) + 1), device=tokens.device)
        self._visible = (slots <= self._lengths[:, None])[:, None, None]
        logits = self._forward(tokens[:, None], self._lengths[:, None])
        self._lengths = self._lengths + 1
        return logits

    def keep(self, rows: list[int]) -> None:
        self._lengths = self._lengths[rows]
        self._buffers = {layer: buffer[:, rows] for layer, buffer in self._buffers.items()}

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float | None
    ) -> Tensor:
        """Store the new keys and values, and attend. Tensors are [rows, heads, tokens, width]."""
        rows, _, tokens, width = query.shape
        if self._prefill_rows is not None:
            if layer not in self._buffers:
                shape = 2, len(self._prompts), key.shape[1], self._capacity, width
                self._buffers[layer] = value.new_zeros(shape)
            self._buffers[layer][:, self._prefill_rows, :, :tokens] = torch.stack([key, value])
            return scaled_dot_product_attention(
                query, key, value, is_causal=True, scale=scale, enable_gqa=True
            )
        visible, ends = self._visible.to(query.device), self._lengths.to(query.device)
        keys, values = self._buffers[layer][..., : visible.shape[-1], :]
        each = torch.arange(rows, device=query.device)
        keys[each, :, ends], values[each, :, ends] = key[:, :, 0], value[:, :, 0]
        # The query heads that share a key take the place of a sequence of queries.
        grouped = query.reshape(rows, key.shape[1], -1, width)
        attended = scaled_dot_product_attention(grouped, keys, values, visible, scale=scale)
        return attended.reshape(query.shape)

    def _forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        options = {"use_cache": False, "logits_to_keep": 1, "attention": self}
        with custom_attention(self._model):
            output = self._model(input_ids=tokens, position_ids=positions, **options)
        return output.logits[:, -1].to(tokens.device)  # type: ignore[no-any-return]


@torch.no_grad()
def decodes_fast(model: Any) -> bool:
    """Test whether the decoders agree. A model may ignore our attention, or do more in its own."""
    prompts = [ordinary_tokens(model, numbers) for numbers in [(3, 4, 5), (6, 2)]]
    tokens = torch.tensor(ordinary_tokens(model, (7, 8)), device=model.device)

    def run(decoder: PlainDecoder | FastDecoder) -> Tensor:
        logits = [decoder.start(), decoder.extend(tokens), decoder.extend(tokens + 2)]
        return torch.stack(logits).float().log_softmax(-1)

    expected = run(PlainDecoder(model, prompts, 2))
    try:
        fast = run(FastDecoder(model, prompts, 2))
    except (RuntimeError, TypeError, ValueError, LookupError, AttributeError):
        return False
    return bool((fast - expected).abs().mean() <= tolerance_for(model) * expected.abs().mean() / 2)
