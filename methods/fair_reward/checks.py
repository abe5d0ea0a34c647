"""Warnings on the fair and the federated scorer."""

from collections.abc import Iterator, Mapping

from headwater.ledger.entries import CheckResult
from headwater.steps.contract import Check

FAIR = Check("within_tolerance", "Its parity gap on validation is within the tolerance.", False)
MIXED = Check("chains_agree", "R-hat is under 1.1 for every weight.", blocking=False)


def check_posterior(metrics: Mapping[str, float], tolerance: float) -> Iterator[CheckResult]:
    gap = metrics["validation_gap"]
    remedy = " Add larger fair_reward.penalties, or more rows: few rows always show some gap."
    found = f"The parity gap on validation is {gap:.3f}, and the tolerance is {tolerance:g}."
    yield FAIR.result(gap <= tolerance, found + remedy * (gap > tolerance))
    if (r_hat := metrics.get("r_hat")) is None:
        yield MIXED.result(True, "Not measured: a variational posterior has no chains.")
    else:
        remedy = " Raise fair_reward.sweeps." * (r_hat >= 1.1)
        yield MIXED.result(r_hat < 1.1, f"The largest R-hat is {r_hat:.3f}.{remedy}")
