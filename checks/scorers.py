"""Warnings on the fair and the federated scorer."""

from collections.abc import Iterator, Mapping

from headwater.ledger.entries import Verdict
from headwater.steps.contract import Check

FAIR = Check("within_tolerance", "Its parity gap on validation is within the tolerance.", False)
MIXED = Check("chains_agree", "R-hat is under 1.1 for every weight.", blocking=False)
ALL_SITES = Check("all_sites", "Every site that was expected took part to the end.", blocking=False)


def check_posterior(metrics: Mapping[str, float], tolerance: float) -> Iterator[Verdict]:
    gap = metrics["validation_gap"]
    remedy = " Add larger fair_reward.penalties, or more rows: few rows always show some gap."
    found = f"The parity gap on validation is {gap:.3f}, and the tolerance is {tolerance:g}."
    yield FAIR.verdict(gap <= tolerance, found + remedy * (gap > tolerance))
    if (r_hat := metrics.get("r_hat")) is None:
        yield MIXED.verdict(True, "Not measured: a variational posterior has no chains.")
    else:
        remedy = " Raise fair_reward.sweeps." * (r_hat >= 1.1)
        yield MIXED.verdict(r_hat < 1.1, f"The largest R-hat is {r_hat:.3f}.{remedy}")


def check_sites(metrics: Mapping[str, float]) -> Verdict:
    stayed, expected = metrics["sites"], metrics["sites_expected"]
    return ALL_SITES.verdict(
        stayed == expected, f"{stayed:.0f} of {expected:.0f} sites stayed to the end."
    )
