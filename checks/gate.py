"""The release gate: whether a candidate becomes champion, and why."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from headwater.checks.evidence import decisive
from headwater.ledger.entries import CheckResult, Condition, Release
from headwater.settings.gate import Threshold


@dataclass(frozen=True)
class GateDecision:
    outcome: Literal["promoted", "unchanged", "held", "inconclusive"]
    reason: str
    conditions: Sequence[Condition] = ()

    @property
    def passed(self) -> bool:
        return self.outcome in ("promoted", "unchanged")


def judge(
    quality: Condition, others: Sequence[Condition], tainted_rows: int, is_champion: bool = False
) -> GateDecision:
    """Decide on a candidate. If it is promoted, the finding of `quality` is the reason."""
    rows = f"{tainted_rows:,} rows that" if tainted_rows else "no row that"
    finding = f"It learned from {rows} may no longer be used."
    clean = _condition("erasure", not tainted_rows, finding)
    if is_champion and not tainted_rows:
        return GateDecision("unchanged", "These weights are already the champion.", [clean])
    conditions = [clean, quality, *others]
    if (worst := decisive(conditions)).result != "passed":
        return GateDecision(worst.result, worst.finding, conditions)
    return GateDecision("promoted", quality.finding, conditions)


def passed_checks(results: Sequence[CheckResult]) -> Condition:
    """Require that no check that counts failed, on the candidate or on what it was made from."""
    unmet = [result for result in results if not result.passed]
    failed = [result for result in unmet if result.blocking or result.holds_release]
    warned = [result.check for result in unmet if result not in failed]
    finding = f"It and its data passed {sum(r.passed for r in results)} of {len(results)} checks."
    finding += "".join(f" It failed {result.check}: {result.message}" for result in failed)
    if warned:
        finding += f" Warnings, which do not block: {', '.join(warned)}."
    return _condition("checks", not failed, finding)


def taken_down(release: Release) -> Condition:
    """Hold weights that somebody displaced as champion in `release`."""
    finding = f"It was taken down by hand on {release.at:%Y-%m-%d}."
    return _condition("rollback", False, f"{finding} Only `headwater promote` restores it.")


def earlier_finding(releases: Sequence[Release], weights: str, metric: str) -> list[Condition]:
    """Hold weights that last fell short of a champion, though that champion has gone since."""
    for release in releases:
        if release.champion and release.champion.version == weights:
            break
        if release.candidate.version == weights and release.champion:
            for old in release.conditions:
                if old.name == metric and old.result != "passed":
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
        yield forgets(name, **test)


def forgets(test: str, failed: bool, verdict: str, reason: str) -> Condition:
    """Hold a policy that failed a test of what it remembers."""
    return _condition(test, not failed, f"{test}: {verdict}. {reason}")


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
