"""Checks on what filtering did to each source, and on bias in the labels."""

from collections.abc import Mapping
from math import sqrt
from typing import Any

from headwater.ledger.entries import CheckResult
from headwater.settings.schema import Checks
from headwater.steps.contract import Check

DROP_RATE = Check("drop_rate", "No source loses more than `checks.max_drop_share`.")
POSITION = Check("position_bias", "The reply shown first wins about half the time.", blocking=False)
LENGTH = Check("length_bias", "Length alone does not decide the labels.", blocking=False)
PROFILE_CHECKS = (DROP_RATE, POSITION, LENGTH)

_MIN_ROWS = 20  # a share of fewer says little
Shares = Mapping[str, list[int]]  # source -> [count, out of]
Profile = Mapping[str, Any]


def check_profile(profile: Profile, limits: Checks) -> list[CheckResult]:
    """Run `PROFILE_CHECKS` on the profile of `filtered`."""
    return [
        _drop_rate(profile["dropped"], limits.max_drop_share),
        _bias(POSITION, "first", profile["first_wins"], limits.max_position_bias),
        _bias(LENGTH, "longer", profile["longer_wins"], limits.max_length_bias),
    ]


def _drop_rate(shares: Shares, limit: float) -> CheckResult:
    over = {s: [lost, n] for s, (lost, n) in shares.items() if n >= _MIN_ROWS and lost > limit * n}
    message = f"Dropped: {_format_shares(over or shares)}."
    if over:
        message += (
            " `headwater show filtered --latest --decisions` says why. Correct the source or the"
            f" rules, or raise checks.max_drop_share from {limit:g}."
        )
    return DROP_RATE.result(not over, message)


def _bias(check: Check, which: str, shares: Shares, limit: float) -> CheckResult:
    """Fail a source whose win rate is off a half by over `limit` and three standard errors."""
    biased = {
        source: [wins, n]
        for source, (wins, n) in shares.items()
        if abs(wins / n - 0.5) > max(limit, 1.5 / sqrt(n))
    }
    if not shares:
        return check.result(True, "Not measured: no source has pairs that could show it.")
    return check.result(not biased, f"The {which} reply wins: {_format_shares(biased or shares)}.")


def _format_shares(shares: Shares) -> str:
    return ", ".join(f"{count / n:.0%} of {n:,} in {name}" for name, (count, n) in shares.items())
