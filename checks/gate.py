"""The release gate: whether a candidate becomes champion, and why."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from headwater.ledger.entries import CheckResult, Condition, Release
from headwater.settings.gate import Gate, Threshold

Champion = Literal["none", "clean", "tainted", "approximately unlearned", "the candidate"]

# For each measure of a policy's answers: its limit in `[gate]`, the sign of a change for the worse,
# and how a finding words that change.
_WRITING = {
    "leaks": ("max_leak_rise", 1, "hold identifiers more often than its base model's"),
    "empty": ("max_empty_rise", 1, "are empty more often than its base model's"),
    "repetition": ("max_repetition_rise", 1, "repeat themselves more than its base model's"),
    "stop_rate": ("max_stop_fall", -1, "end less often than its base model's"),
    "divergence": ("max_divergence", 1, "drift from its base model"),
}


@dataclass(frozen=True)
class GateMetric:
    """The metrics that compare a first model with a bar, and a later one with the champion."""

    name: str
    first_metric: str  # its interval must lie above `bar`
    label: str  # what a finding calls `first_metric`
    bar: float
    bar_label: str
    gain_metric: str  # its interval must lie above minus the margin


ACCURACY = GateMetric("accuracy", "accuracy", "Its accuracy", 0.5, "chance, 0.5", "gain")
REWARD = GateMetric(
    "reward", "reward_over_base", "Its reward less its base's", 0, "0", "reward_over_champion"
)
SCORE = GateMetric(
    "score", "score_over_base", "Its lead over the baseline", 0, "0", "score_over_champion"
)


@dataclass(frozen=True)
class GateDecision:
    outcome: Literal["promoted", "unchanged", "held", "inconclusive"]
    reason: str
    conditions: Sequence[Condition] = ()

    @property
    def passed(self) -> bool:
        return self.outcome in ("promoted", "unchanged")


def judge(
    metrics: Mapping[str, float],
    sample_size: CheckResult,
    tainted_rows: int,
    champion: Champion,
    limits: Gate,
    others: Sequence[Condition] = (),
    by: GateMetric | None = ACCURACY,
) -> GateDecision:
    """Decide on a candidate from its `evaluation` metrics, its taint and `others` conditions."""
    rows = f"{tainted_rows:,} rows that" if tainted_rows else "no row that"
    finding = f"It learned from {rows} may no longer be used."
    clean = _condition("erasure", not tainted_rows, finding)
    if champion == "the candidate" and not tainted_rows:
        return GateDecision("unchanged", "These weights are already the champion.", [clean])
    if by is None:
        finding = "No held-out data could judge it, so none was asked for."
        quality = _condition("score", True, finding)
    elif sample_size.passed:
        margin = limits.margin * metrics.get("score.unit", 1)
        quality = _quality_condition(metrics, champion, margin, by)
    else:
        quality = Condition(name=by.name, result="inconclusive", finding=sample_size.message)
    conditions = [clean, *_writing_conditions(metrics, limits), quality, *others]
    for result in ("held", "inconclusive"):
        if decisive := next((c for c in conditions if c.result == result), None):
            return GateDecision(result, decisive.finding, conditions)
    return GateDecision("promoted", quality.finding, conditions)


def passed_checks(results: Sequence[CheckResult]) -> Condition:
    """Require that no blocking check failed, on the candidate or on what it was made from."""
    failed = [result.check for result in results if result.blocking and not result.passed]
    warned = [result.check for result in results if not result.blocking and not result.passed]
    finding = f"It and its data passed {sum(r.passed for r in results)} of {len(results)} checks."
    if failed:
        finding += f" Failed: {', '.join(failed)}."
    if warned:
        finding += f" Warnings, which do not block: {', '.join(warned)}."
    return _condition("checks", not failed, finding)


def taken_down(release: Release) -> Condition:
    """Hold weights that somebody displaced as champion in `release`."""
    finding = f"It was taken down by hand on {release.at:%Y-%m-%d}."
    return _condition("rollback", False, f"{finding} Only `headwater promote` restores it.")


def earlier_finding(releases: Sequence[Release], weights: str, by: GateMetric) -> list[Condition]:
    """Hold weights that last fell short of a champion, though that champion has gone since."""
    for release in releases:
        if release.champion and release.champion.version == weights:
            break
        if release.candidate.version == weights and release.champion:
            for old in release.conditions:
                if old.name == by.name and old.result != "passed":
                    finding = (
                        f"It did not pass against version {release.champion.registry_version}, and"
                        f" losing that champion makes it no better. {old.finding}"
                    )
                    return [Condition(name="earlier verdict", result=old.result, finding=finding)]
            break
    return []


def approximately_unlearned(allowed: bool, tests: Mapping[str, Any]) -> Iterator[Condition]:
    """Yield the conditions for an approximately unlearned model. Only a failed test holds it."""
    setting = f"gate.allow_approximate is {str(allowed).lower()}"
    yield _condition("approximate", allowed, f"It is approximately unlearned, and {setting}.")
    for name, test in tests.items():
        yield _condition(name, not test["failed"], f"{name}: {test['verdict']}. {test['reason']}")


def meets(threshold: Threshold, metrics: Mapping[str, float]) -> Condition:
    """Test a `gate.require` threshold against the `metrics` of the asset that it names."""
    if (value := metrics.get(threshold.metric)) is None:
        nearest = difflib.get_close_matches(threshold.metric, metrics, 1)
        finding = f"{threshold.asset} did not measure {threshold.metric}, which gate.require names."
        finding += "".join(f" The nearest metric is {name}." for name in nearest)
        return Condition(name=str(threshold), result="inconclusive", finding=finding)
    finding = f"gate.require asks for {threshold}, and it is {value:.4g}."
    return _condition(str(threshold), threshold.is_met_by(value), finding)


def _condition(name: str, passed: bool, finding: str) -> Condition:
    return Condition(name=name, result="passed" if passed else "held", finding=finding)


def _writing_conditions(metrics: Mapping[str, float], limits: Gate) -> list[Condition]:
    """Hold a policy whose answers degraded past a limit, with an interval that excludes 0.

    A policy can win on pairs while its text falls apart.
    """
    measured = [measure for measure in _WRITING if f"writing.{measure}_change" in metrics]
    for measure in measured:
        setting, sign, fault = _WRITING[measure]
        name, limit = f"writing.{measure}_change", getattr(limits, setting)
        change, *ends = (sign * metrics[name + end] for end in ("", "_low", "_high"))
        if change > limit and min(ends) > 0:
            finding = (
                f"Its answers {fault}, by {change:.2f} ({min(ends):.2f} to {max(ends):.2f}),"
                f" and gate.{setting} is {limit:g}. `headwater show evaluation` leads to them."
            )
            return [_condition("writing", False, finding)]
    finding = f"None of {len(measured)} measures of its answers is clearly past its limit."
    return [_condition("writing", True, finding)] if measured else []


def _quality_condition(
    metrics: Mapping[str, float], champion: Champion, margin: float, by: GateMetric
) -> Condition:
    """Compare a model's confidence interval with the margin, or with the bar for a first model."""
    compared = champion == "clean" and by.gain_metric in metrics
    if champion == "clean" and not compared and by is not SCORE:
        finding = "It has not been compared with the champion."
        return Condition(name=by.name, result="inconclusive", finding=finding)
    if compared:
        name, label = by.gain_metric, "Its gain over the champion"
        bar, bar_label = -margin, f"the margin, {-margin:.3g}"
    else:
        name, label = by.first_metric, by.label
        bar, bar_label = by.bar, by.bar_label
    value, low, high = (metrics[name + suffix] for suffix in ("", "_low", "_high"))
    relation = "lies above" if low > bar else "lies below" if high < bar else "includes"
    interval = f"the interval ({low:.3f} to {high:.3f})"
    finding = f"{label} is {value:.3f}, and {interval} {relation} {bar_label}."
    if champion not in ("none", "clean"):
        finding += f" The last champion was {champion}, so it was not compared."
    elif champion == "clean" and not compared:
        finding += " The champion could not take the same test, so it was not compared."
    result: Literal["passed", "held", "inconclusive"]
    result = "passed" if low > bar else "held" if high < bar else "inconclusive"
    return Condition(name=by.name, result=result, finding=finding)
