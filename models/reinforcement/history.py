"""The metrics of each round of reinforcement learning."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

_COUNTS = ("tokens", "samples", "unscored", "leaking")
_MEANS = ("reward", "divergence", "entropy", "length", "stop_rate", "tied")
TRANSPORT = ("wasserstein", "marginal_error", "off_diagonal_mass")
_ROUTING = ("routing_entropy", "routing_imbalance", "routing_reward")


class History:
    """A [rounds, metrics] tensor, so that it is saved with the weights. NaN means unmeasured."""

    def __init__(self, rounds: int, experts: int) -> None:
        loads = [f"load.expert_{number}" for number in range(1, experts + 1)]
        self._names = [*_COUNTS, *_MEANS, *TRANSPORT, *_ROUTING, *loads]
        self.values = torch.full((rounds, len(self._names)), torch.nan, dtype=torch.float64)

    def record(self, round_: int, values: Mapping[str, float | Tensor]) -> None:
        for name, value in values.items():
            self.values[round_, self._names.index(name)] = float(value)

    def row(self, round_: int) -> dict[str, float]:
        return self._as_dict(self.values[round_])

    def columns(self, names: Sequence[str]) -> Tensor:
        return self.values[:, list(map(self._names.index, names))]

    def total(self, name: str) -> int:
        return int(self.columns([name]).nansum())

    def summary(self) -> dict[str, float]:
        """Return overall shares, and means over the first and last quarter: one round is noisy."""
        quarter, summary = math.ceil(len(self.values) / 4), dict[str, float]()
        for end, rows in {"first": self.values[:quarter], "last": self.values[-quarter:]}.items():
            means = self._as_dict(rows.nanmean(0))
            summary |= {f"{end}_{name}": means[name] for name in means if name not in _COUNTS}
        for name in ("unscored", "leaking"):
            summary[f"{name}_share"] = self.total(name) / self.total("samples")
        return summary | {"tied_share": float(self.columns(["tied"]).nanmean())}

    def _as_dict(self, values: Tensor) -> dict[str, float]:
        both = zip(self._names, values.tolist(), strict=True)
        return {name: value for name, value in both if not math.isnan(value)}
