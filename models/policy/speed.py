"""Time a model on this machine, without changing any of its weights."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from headwater.models.policy.decoding import PlainDecoder
from headwater.models.policy.rendering import TokenizedSequence
from headwater.models.policy.trainer import Trainer

_TOKENS = {"cpu": 192, "mps": 512, "cuda": 1024}  # enough for a pass to run at its full speed


@dataclass(frozen=True)
class Speed:
    loading: float  # seconds
    scoring: float  # seconds per token
    training: float  # seconds per token
    decoding: float  # the least seconds for a step of generation, whatever its batch
    peak_bytes: int


def measure_speed(trainer: Trainer, largest_pass: int) -> Speed:
    """Time one pass of each kind. The trainer is of no use afterwards."""
    count = min(_TOKENS[trainer.device.type], trainer.renderer().max_length) // 2
    sequence = [TokenizedSequence.join([3] * count, [4] * count)]
    loading = _seconds(lambda: trainer.scorer)  # its probes also warm the device up
    with trainer.precision():
        with torch.no_grad():
            scoring = _seconds(lambda: trainer.scorer(sequence).item())
            decoding = _seconds(lambda: PlainDecoder(trainer.model, [(3,)], 1).start().sum().item())
        weights = [weight for weight in trainer.tuned.parameters() if weight.requires_grad]

        def gradient_norm() -> float:
            trainer.scorer(sequence).sum().backward()
            return sum(float(weight.grad.norm()) for weight in weights if weight.grad is not None)

        training = _seconds(gradient_norm)
        peak = trainer.scorer.budget.peak_bytes(largest_pass)
    return Speed(loading, scoring / (2 * count), training / (2 * count), decoding, peak)


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
