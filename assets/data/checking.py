"""Run a stored data version's checks, without reading its text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headwater.checks.suites import FACTS, check_rows
from headwater.ledger.entries import Build, CheckResult
from headwater.steps.contract import Context

if TYPE_CHECKING:
    import polars as pl


def check_version(context: Context, build: Build, **findings: pl.Expr) -> list[CheckResult]:
    """Run the asset's suite. `findings` are extra columns that it can check."""
    from headwater.records.chunks import outline_of

    rows = outline_of(context.chunks(build), *FACTS)
    return check_rows(build.asset, rows, context.settings.checks, **findings)
