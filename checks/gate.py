"""The release gate: whether a candidate becomes champion, and why."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from headwater.ledger.entries import CheckResult, Condition, Release
from headwater.settings.gate import Gate, Threshold

Champion = Literal["none", "clean", "tainted", "approximately unlearned", "the candidate"]

_WRITING = {
    "leaks": ("max_leak_rise", 1, "hold identifiers more often than its base model's"),
    "empty": ("max_empty_rise", 1, "are empty more often than its base model's"),
    "repetition": ("max_repetition_rise", 1, "repeat themselves more than its base model's"),
    "stop_rate": ("max_stop_fall", -1, "end less often than its base model's"),
    "divergence": ("max_divergence", 1, "drift from its base model"),
}


@dataclass(frozen=True)
class GateMetric:
    """The metric by which a first model must pass a bar, and that of a later one's gain."""

    name: str
    first: str
    subject: str
    bar: float
    bar_name: str
    gain: str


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
    """Judge one model on its own metrics from `evaluation`, and on any `others`."""
    rows = f"{tainted_rows:,} rows that" if tainted_rows else "no row that"
    clean = _condition(
        "erasure", not tainted_rows, f"It learned from {rows} may no longer be used."
    )
    if champion == "the candidate" and not tainted_rows:
        return GateDecision("unchanged", "These weights are already the champion.", [clean])
    if by is None:
        quality = _condition(
            "score", True, "No held-out data could judge it, so none was asked for."
        )
    elif sample_size.passed:
        quality = _quality(metrics, champion, limits.margin * metrics.get("score.unit", 1), by)
    else:
        quality = Condition(name=by.name, result="inconclusive", finding=sample_size.message)
    conditions = [clean, *_writing(metrics, limits), quality, *others]
    for result in ("held", "inconclusive"):
        if decisive := next((own for own in conditions if own.result == result), None):
            return GateDecision(result, decisive.finding, conditions)
    return GateDecision("promoted", quality.finding, conditions)


def passed_checks(verdicts: Sequence[CheckResult]) -> Condition:
    """`verdicts` are those on the candidate and on all that it was made from."""
    failed = [v.check for v in verdicts if v.blocking and not v.passed]
    warned = [v.check for v in verdicts if not v.blocking and not v.passed]
    finding = f"It and its data passed {sum(v.passed for v in verdicts)} of {len(verdicts)} checks."
    finding += f" Failed: {', '.join(failed)}." * bool(failed)
    finding += f" Warnings, which do not block: {', '.join(warned)}." * bool(warned)
    return _condition("checks", not failed, finding)


def taken_down(by: Release) -> Condition:
    finding = (
        f"It was taken down by hand on {by.at:%Y-%m-%d}. Only `headwater promote` restores it."
    )
    return _condition("rollback", False, finding)


def earlier_finding(releases: Sequence[Release], weights: str, by: GateMetric) -> list[Condition]:
    """Hold weights that last fell short of a champion, though that champion has gone since."""
    for release in releases:
        if release.champion and release.champion.version == weights:
            break
        if release.candidate.version == weights and release.champion:
            for found in release.conditions:
                if found.name == by.name and found.result != "passed":
                    finding = (
                        f"It did not pass against version {release.champion.registry_version}, and"
                        f" losing that champion makes it no better. {found.finding}"
                    )
                    return [Condition(name="earlier verdict", result=found.result, finding=finding)]
            break
    return []


def approximately_unlearned(allowed: bool, tests: Mapping[str, Any]) -> Iterator[Condition]:
    """An undecided test does not hold it, unless `gate.require` asks for a pass."""
    setting = f"gate.allow_approximate is {str(allowed).lower()}"
    yield _condition("approximate", allowed, f"It is approximately unlearned, and {setting}.")
    for name, test in tests.items():
        yield _condition(name, not test["failed"], f"{name}: {test['verdict']}. {test['reason']}")


def meets(threshold: Threshold, metrics: Mapping[str, float]) -> Condition:
    """`metrics` are those of the asset that the threshold names."""
    if (value := metrics.get(threshold.metric)) is None:
        nearest = difflib.get_close_matches(threshold.metric, metrics, 1)
        finding = f"{threshold.asset} did not measure {threshold.metric}, which gate.require names."
        finding += "".join(f" The nearest metric is {name}." for name in nearest)
        return Condition(name=str(threshold), result="inconclusive", finding=finding)
    finding = f"gate.require asks for {threshold}, and it is {value:.4g}."
    return _condition(str(threshold), threshold.is_met_by(value), finding)


def _condition(name: str, passed: bool, finding: str) -> Condition:
    return Condition(name=name, result="passed" if passed else "held", finding=finding)


def _writing(metrics: Mapping[str, float], limits: Gate) -> list[Condition]:
    """A policy can win on pairs while its text falls apart. The change must also be clear of 0."""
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


def _quality(
    metrics: Mapping[str, float], champion: Champion, margin: float, by: GateMetric
) -> Condition:
    compared = champion == "clean" and by.gain in metrics
    if champion == "clean" and not compared and by is not SCORE:
        finding = "It has not been compared with the champion."
        return Condition(name=by.name, result="inconclusive", finding=finding)
    name, bar, subject, bar_name = (
        (by.gain, -margin, "Its gain over the champion", f"the margin, {-margin:.3g}")
        if compared
        else (by.first, by.bar, by.subject, by.bar_name)
    )
    value, low, high = (metrics[name + suffix] for suffix in ("", "_low", "_high"))
    place = "lies above" if low > bar else "lies below" if high < bar else "includes"
    finding = (
        f"{subject} is {value:.3f}, and the interval ({low:.3f} to {high:.3f}) {place} {bar_name}."
    )
    if champion not in ("none", "clean"):
        finding += f" The last champion was {champion}, so it was no yardstick."
    elif champion == "clean" and not compared:
        finding += " The champion could not take the same test, so it was no yardstick."
    result: Literal["passed", "held", "inconclusive"]
    result = "passed" if low > bar else "held" if high < bar else "inconclusive"
    return Condition(name=by.name, result=result, finding=finding)
