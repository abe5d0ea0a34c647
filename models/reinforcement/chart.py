"""What each round of reinforcement measured. It is one tensor, to be saved with the weights."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

_COUNTS = ("tokens", "samples", "unscored", "leaking")
_MEANS = ("reward", "divergence", "entropy", "length", "stop_rate", "tied")
TRANSPORT = ("wasserstein", "marginal_error", "off_diagonal_mass")
_ROUTING = ("routing_entropy", "routing_imbalance", "routing_reward")


class Chart:
    def __init__(self, rounds: int, experts: int) -> None:
        loads = [f"load.expert_{number}" for number in range(1, experts + 1)]
        self._names = [*_COUNTS, *_MEANS, *TRANSPORT, *_ROUTING, *loads]
        self.values = torch.full((rounds, len(self._names)), torch.nan, dtype=torch.float64)

    def note(self, round_: int, values: Mapping[str, float | Tensor]) -> None:
        for name, value in values.items():
            self.values[round_, self._names.index(name)] = float(value)

    def row(self, round_: int) -> dict[str, float]:
        return self._named(self.values[round_])

    def columns(self, names: Sequence[str]) -> Tensor:
        return self.values[:, list(map(self._names.index, names))]

    def total(self, name: str) -> int:
        return int(self.columns([name]).nansum())

    def summary(self) -> dict[str, float]:
        """`first_` and `last_` are over a quarter of the rounds, since one round is noisy."""
        quarter, ends = -(-len(self.values) // 4), dict[str, float]()
        for end, rows in {"first": self.values[:quarter], "last": self.values[-quarter:]}.items():
            means = self._named(rows.nanmean(0))
            ends |= {f"{end}_{name}": own for name, own in means.items() if name not in _COUNTS}
        shares = {f"{n}_share": self.total(n) / self.total("samples") for n in _COUNTS[2:]}
        return ends | shares | {"tied_share": float(self.columns(["tied"]).nanmean())}

    def _named(self, values: Tensor) -> dict[str, float]:
        both = zip(self._names, values.tolist(), strict=True)
        return {name: value for name, value in both if not math.isnan(value)}
