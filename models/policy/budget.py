"""Divide a step into passes that fit the device. The gradients are the same however it is done."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

from headwater.models import memory
from headwater.models.policy.packing import PrefixGroup, runs_within, sequences_of

# Joining groups beyond this many rows gains no speed.
_FAST_ROWS = {"cpu": 512, "mps": 2048, "cuda": 4096}
# A pass has no more rows than this, unless one example does. On a CPU nothing else decides where a
# group is split, so that the bits do not depend on the machine's memory.
MAX_ROWS = 8192
_PROBE_ROWS = 16


class Budget:
    def __init__(self, model: Any, layers: int, forward: Callable[[int], None]) -> None:
        """`forward` runs the model on so many rows, to measure what a row takes."""
        self._model, self._layers, self._forward = model, max(layers, 1), forward
        self.device_type: str = model.device.type

    def passes(self, groups: Iterable[PrefixGroup]) -> Iterator[list[PrefixGroup]]:
        """Yield the groups of each pass. Small groups are joined, and one too large is split."""
        most = self._rows_within(MAX_ROWS, self._checkpointed_row_bytes)
        split = partial(runs_within, sequences=lambda example: sequences_of([example]), rows=most)
        pieces = (piece for group in groups for piece in split(group))
        return runs_within(pieces, sequences_of, self.rows)

    @property
    def rows(self) -> int:
        """The rows to aim for in a pass."""
        return self._rows_within(_FAST_ROWS[self.device_type], self._row_bytes)

    def needs_checkpointing(self, rows: int) -> bool:
        """Say whether a pass fits only if each layer is recomputed, which changes no bit."""
        return bool(memory.shortages) or rows * self._row_bytes > self._spare_bytes

    def peak_bytes(self, rows: int) -> int:
        """Estimate the memory that training takes, if its longest example has so many rows."""
        rows = max(rows, self.rows)
        per_row = (
            self._checkpointed_row_bytes if self.needs_checkpointing(rows) else self._row_bytes
        )
        return sum(memory.weight_bytes(self._model).values()) + rows * per_row

    def _rows_within(self, limit: int, row_bytes: int) -> int:
        fitting = limit if self.device_type == "cpu" else self._spare_bytes // row_bytes
        return min(limit, fitting) >> max(0, memory.shortages - 1)

    @cached_property
    def _spare_bytes(self) -> int:
        return memory.spare_bytes(self._model)

    @cached_property
    def _row_bytes(self) -> int:
        """What a row keeps for the backward pass. Taking a difference cancels the weights."""
        short, long = (memory.saved_bytes(partial(self._forward, n * _PROBE_ROWS)) for n in (1, 2))
        return max(1, (long - short) // _PROBE_ROWS)

    @property
    def _checkpointed_row_bytes(self) -> int:
        """The same with checkpointing: each layer's input, and one layer with its gradients."""
        width = self._model.get_input_embeddings().weight[0].nbytes
        return int(self._layers * width + 2 * self._row_bytes // self._layers)
