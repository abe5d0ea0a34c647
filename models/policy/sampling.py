"""Generate replies. Each depends on its own prompt and seed, and on nothing else in the batch."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

import torch
from torch import Tensor

from headwater.hashing import digest
from headwater.models.memory import in_halves
from headwater.models.policy.decoding import FastDecoder, PlainDecoder, Prompt, decodes_fast
from headwater.models.policy.scoring import attention_window
from headwater.progress import Progress, log

_BATCH_TOKENS = {"cpu": 2**14, "mps": 2**14, "cuda": 2**16}  # rows times their longest length
_BATCH_ROWS = {"cpu": 64, "mps": 64, "cuda": 256}


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0


class Request(NamedTuple):
    prompt: Prompt
    seed: int


class Sampler:
    def __init__(self, model: Any, stop_tokens: Collection[int]) -> None:
        self._model, self._stop_tokens = model, stop_tokens
        self._fast = decodes_fast(model)
        if not self._fast:
            log.info("This architecture cannot generate in batches: using the plain path.")

    def __call__(
        self, requests: Sequence[Request], sampling: Sampling, task: str | None = "Writing"
    ) -> Iterator[tuple[Request, list[int]]]:
        """Yield each request with its tokens, including any stop token."""
        progress = Progress(task, len(requests) * sampling.max_tokens)

        def complete(batch: Sequence[Request]) -> list[tuple[Request, list[int]]]:
            replies: list[list[int]] = [[] for _ in batch]
            for row, token, is_last in self.stream(batch, sampling):
                progress.advance(sampling.max_tokens - len(replies[row]) if is_last else 1)
                replies[row].append(token)
            return list(zip(batch, replies, strict=True))

        for batch in self._batches(requests, sampling):
            yield from in_halves(complete, batch)

    @torch.no_grad()
    def stream(
        self, batch: Sequence[Request], sampling: Sampling
    ) -> Iterator[tuple[int, int, bool]]:
        """Yield (row, token, whether it is that row's last) for each new token."""
        prompts = [request.prompt for request in batch]
        fits = max(map(len, prompts)) + sampling.max_tokens <= attention_window(self._model)
        decoder_class = FastDecoder if self._fast and fits else PlainDecoder
        decoder = decoder_class(self._model, prompts, sampling.max_tokens)
        rngs = [Random(digest(request)) for request in batch]
        rows, unfinished = list(range(len(batch))), set(range(len(batch)))
        logits = decoder.start()
        for step in range(1, sampling.max_tokens + 1):
            tokens = draw(logits, sampling, [rngs[row] for row in rows])
            for row, token in zip(rows, tokens.tolist(), strict=True):
                if row in unfinished:
                    if is_last := token in self._stop_tokens or step == sampling.max_tokens:
                        unfinished.remove(row)
                    yield row, token, is_last
            if not unfinished:
                return
            if len(unfinished) <= 0.75 * len(rows):  # not every time: it copies the other rows
                kept = [index for index, row in enumerate(rows) if row in unfinished]
                decoder.keep(kept)
                rows, tokens = [rows[index] for index in kept], tokens[kept]
            logits = decoder.extend(tokens)

    def _batches(self, requests: Sequence[Request], sampling: Sampling) -> Iterator[list[Request]]:
        device, batch = self._model.device.type, list[Request]()
        for request in sorted(requests, key=lambda request: (len(request.prompt), request)):
            size = (len(batch) + 1) * (len(request.prompt) + sampling.max_tokens)
            if batch and (size > _BATCH_TOKENS[device] or len(batch) == _BATCH_ROWS[device]):
                yield batch
                batch = []
            batch.append(request)
        if batch:
            yield batch


def draw(logits: Tensor, sampling: Sampling, rngs: Sequence[Random]) -> Tensor:
    """Draw a token for each row. One outside the nucleus is redrawn: exact, and with no sort."""
    tokens = logits.argmax(-1)
    if not sampling.temperature:
        return tokens
    probs = (logits.float() / sampling.temperature).softmax(-1)
    cumulative, pending = probs.cumsum(-1), torch.arange(len(logits), device=logits.device)
    while len(pending):
        uniform = cumulative.new_tensor([[rngs[row].random()] for row in pending.tolist()])
        drawn = torch.searchsorted(cumulative, uniform * cumulative[:, -1:])
        drawn = drawn.clamp(max=probs.shape[1] - 1)
        tokens[pending] = drawn[:, 0]
        if sampling.top_p >= 1:
            break
        outside = (probs * (probs > probs.gather(1, drawn))).sum(-1) >= sampling.top_p
        pending, probs, cumulative = pending[outside], probs[outside], cumulative[outside]
    return tokens
