"""Check that the rules and knobs that the user approved still match a feature."""

from collections.abc import Mapping
from typing import Any

from headwater.ledger.entries import CheckResult
from headwater.steps.contract import Check

APPROVALS_HOLD = Check(
    "approvals_hold", "No rule or knob is suspended.", blocking=False, version=2, holds_release=True
)


def check_approvals(records: Mapping[str, Mapping[str, Any]]) -> CheckResult:
    suspended = [
        f"{name} (its best match is now feature {record['feature']}, at {record['match']:.2f})"
        for name, record in records.items()
        if record["suspended"]
    ]
    if not suspended:
        return APPROVALS_HOLD.result(True, f"{len(records)} in force.")
    return APPROVALS_HOLD.result(
        False,
        f"Suspended after a weak match: {', '.join(suspended)}. Look at `headwater show"
        " preference_features`, and use `headwater approve` again.",
    )
