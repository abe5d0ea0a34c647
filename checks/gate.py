"""The release gate: whether a candidate becomes champion, and why."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from headwater.ledger.entries import Verdict
from headwater.settings.schema import Gate

Champion = Literal["none", "clean", "tainted", "the candidate"]

_WRITING = {
    "leaks": ("max_leak_rise", 1, "hold identifiers more often than its base model's"),
    "empty": ("max_empty_rise", 1, "are empty more often than its base model's"),
    "repetition": ("max_repetition_rise", 1, "repeat themselves more than its base model's"),
    "stop_rate": ("max_stop_fall", -1, "end less often than its base model's"),
    "divergence": ("max_divergence", 1, "drift from its base model"),
}


@dataclass(frozen=True)
class Ruling:
    outcome: Literal["promoted", "unchanged", "held", "inconclusive"]
    reason: str

    @property
    def passed(self) -> bool:
        return self.outcome in ("promoted", "unchanged")


def judge(
    metrics: Mapping[str, float],
    sample_size: Verdict,
    tainted_rows: int,
    champion: Champion,
    limits: Gate,
) -> Ruling:
    """Judge one model on its own metrics from `evaluation`."""
    if tainted_rows:
        return Ruling("held", f"It learned from {tainted_rows:,} rows that may no longer be used.")
    if champion == "the candidate":
        return Ruling("unchanged", "These weights are already the champion.")
    if fault := _degeneration(metrics, limits):
        return Ruling("held", fault)
    if not sample_size.passed:
        return Ruling("inconclusive", sample_size.message)
    if champion != "clean":
        aside = (
            " The last champion was tainted, so it was no yardstick."
            if champion == "tainted"
            else ""
        )
        return _against(metrics, "accuracy", 0.5, "Its accuracy", "chance, 0.5", aside)
    if "gain" not in metrics:
        return Ruling("inconclusive", "It has not been compared with the champion.")
    margin = limits.margin
    return _against(
        metrics, "gain", -margin, "Its gain over the champion", f"the margin, {-margin:g}"
    )


def _degeneration(metrics: Mapping[str, float], limits: Gate) -> str | None:
    """A policy can win on pairs while its text falls apart. The change must also be clear of 0."""
    for measure, (setting, sign, fault) in _WRITING.items():
        name, limit = f"writing.{measure}_change", getattr(limits, setting)
        if name in metrics:
            change, *ends = (sign * metrics[name + end] for end in ("", "_low", "_high"))
            if change > limit and min(ends) > 0:
                return (
                    f"Its answers {fault}, by {change:.2f} ({min(ends):.2f} to {max(ends):.2f}),"
                    f" and gate.{setting} is {limit:g}. `headwater show evaluation` leads to them."
                )
    return None


def _against(
    metrics: Mapping[str, float],
    name: str,
    bar: float,
    subject: str,
    bar_name: str,
    aside: str = "",
) -> Ruling:
    value, low, high = (metrics[name + suffix] for suffix in ("", "_low", "_high"))
    finding = f"{subject} is {value:.3f}, and the interval ({low:.3f} to {high:.3f})"
    if low > bar:
        return Ruling("promoted", f"{finding} lies above {bar_name}.{aside}")
    if high < bar:
        return Ruling("held", f"{finding} lies below {bar_name}.{aside}")
    return Ruling("inconclusive", f"{finding} includes {bar_name}.{aside}")
