"""Verify that a step accounted for every row that it was given."""

import polars as pl

from headwater.errors import HeadwaterError
from headwater.ledger.entries import Counts
from headwater.records.schema import CONVERSATION

_CONTENT = ["id", *CONVERSATION, "label", "tools"]


def reconcile(before: pl.DataFrame | None, after: pl.DataFrame, decisions: pl.DataFrame) -> Counts:
    """Count a step's rows, or refuse if one vanished, appeared or changed without a reason.

    `before` is None for the step that reads the sources. Both hold at least the ids.
    """
    dropped = decisions.filter(pl.col("action") != "changed")
    changed = decisions.filter(pl.col("action") == "changed")
    _require(decisions["reason"].null_count() == 0, "a decision has no reason")
    if before is not None:
        accounted = pl.concat([after["id"], dropped["id"]]).sort()
        fault = f"its {len(before)} rows are not the {len(after)} kept and {len(dropped)} dropped"
        _require(accounted.equals(before["id"].sort()), fault)
        if set(_CONTENT) <= set(after.columns):
            require_changes_explained(before, after, decisions)
    return Counts(
        rows_in=after.height + dropped.height,
        rows=after.height,
        dropped=_by_reason(dropped),
        changed=_by_reason(changed),
    )


def require_changes_explained(
    before: pl.DataFrame, after: pl.DataFrame, decisions: pl.DataFrame
) -> None:
    """Raise an error if a row's content changed without a decision that says why."""
    changed = decisions.filter(action="changed")
    untouched = after.select(_CONTENT).join(changed, on="id", how="anti").sort("id")
    original = before.select(_CONTENT).join(untouched.select("id"), on="id", how="semi").sort("id")
    _require(untouched.equals(original), "a row was changed without a reason")


def _by_reason(decisions: pl.DataFrame) -> dict[str, int]:
    return dict(sorted(decisions["reason"].value_counts().iter_rows()))


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise HeadwaterError(f"The step's output was discarded, because {fault}. This is a bug.")
