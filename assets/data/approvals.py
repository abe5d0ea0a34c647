"""Fingerprint the rules and knobs that the user approved."""

from collections.abc import Mapping
from typing import Any

from headwater.settings.labels import Approval
from headwater.steps.contract import Context


def approval_parameters(
    context: Context, approvals: Mapping[str, Approval]
) -> dict[str, Any] | None:
    """Return approvals as step parameters. A description may quote people, so it is hashed."""
    if not (approvals and context.settings.preference_features):
        return None
    return {
        name: approval.model_dump(mode="json")
        | {"description": context.workspace.key.hash("settings", approval.description)}
        | {"min_match": context.settings.preference_features.min_match}
        for name, approval in approvals.items()
    }
