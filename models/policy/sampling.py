"""Generate replies. Each depends on its own prompt and seed, and on nothing else in the batch."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor

from headwater.hashing import digest
from headwater.models.policy.decoding import (
    Decoder,
    FastDecoder,
    PlainDecoder,
    Prompt,
    decodes_fast,
)
from headwater.models.policy.scoring import window_of
from headwater.progress import Progress, log

_BATCH_TOKENS = {"cpu": 2**14, "cuda": 2**16}  # rows times their longest length
_BATCH_ROWS = {"cpu": 64, "cuda": 256}


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0


class Request(NamedTuple):
    prompt: Prompt
    seed: int


class Sampler:
    def __init__(self, model: Any, stops: Collection[int]) -> None:
        self._model, self.stops = model, stops
        self._fast = decodes_fast(model)
        if not self._fast:
            log.info("This architecture cannot generate in batches: using the plain path.")

    def __call__(
        self, requests: Sequence[Request], how: Sampling, task: str | None = "Writing"
    ) -> Iterator[tuple[Request, list[int]]]:
        """Each request's tokens as it finishes, with its stop token if it came to one."""
        progress = Progress(task, len(requests) * how.max_tokens)
        for batch in self._batches(requests, how):
            replies: list[list[int]] = [[] for _ in batch]
            for row, token, is_last in self.stream(batch, how):
                progress.advance(how.max_tokens - len(replies[row]) if is_last else 1)
                replies[row].append(token)
                if is_last:
                    yield batch[row], replies[row]

    @torch.no_grad()
    def stream(self, batch: Sequence[Request], how: Sampling) -> Iterator[tuple[int, int, bool]]:
        """Each new token, after its row and before whether it is that row's last."""
        prompts = [request.prompt for request in batch]
        fits = max(map(len, prompts)) + how.max_tokens <= window_of(self._model)
        kind = FastDecoder if self._fast and fits else PlainDecoder
        decoder: Decoder = kind(self._model, prompts, how.max_tokens)
        dice = [Random(digest(request)) for request in batch]
        rows, live, logits = list(range(len(batch))), set(range(len(batch))), decoder.start()
        for step in range(1, how.max_tokens + 1):
            tokens = draw(logits, how, [dice[row] for row in rows])
            for row, token in zip(rows, tokens.tolist(), strict=True):
                if row in live:
                    if is_last := token in self.stops or step == how.max_tokens:
                        live.remove(row)
                    yield row, token, is_last
            if not live:
                return
            if len(live) <= 0.75 * len(rows):  # dropping rows copies the others, so not every time
                kept = [at for at, row in enumerate(rows) if row in live]
                decoder.keep(kept)
                rows, tokens = [rows[at] for at in kept], tokens[kept]
            logits = decoder.extend(tokens)

    def _batches(self, requests: Sequence[Request], how: Sampling) -> Iterator[list[Request]]:
        device, batch = self._model.device.type, list[Request]()
        for request in sorted(requests, key=lambda request: (len(request.prompt), request)):
            size = (len(batch) + 1) * (len(request.prompt) + how.max_tokens)
            if batch and (size > _BATCH_TOKENS[device] or len(batch) == _BATCH_ROWS[device]):
                yield batch
                batch = []
            batch.append(request)
        if batch:
            yield batch


def draw(logits: Tensor, how: Sampling, dice: Sequence[Random]) -> Tensor:
    """[rows]. A token outside the nucleus is drawn again, which is exact and needs no sort."""
    tokens = logits.argmax(-1)
    if not how.temperature:
        return tokens
    chances = (logits.float() / how.temperature).softmax(-1)
    running, pending = chances.cumsum(-1), torch.arange(len(logits), device=logits.device)
    while len(pending):
        throws = running.new_tensor([[dice[row].random()] for row in pending.tolist()])
        drawn = torch.searchsorted(running, throws * running[:, -1:]).clamp(
            max=chances.shape[1] - 1
        )
        tokens[pending] = drawn[:, 0]
        likelier = (chances * (chances > chances.gather(1, drawn))).sum(-1)
        again = (
            likelier >= how.top_p if how.top_p < 1 else torch.zeros_like(pending, dtype=torch.bool)
        )
        pending, chances, running = pending[again], chances[again], running[again]
    return tokens
