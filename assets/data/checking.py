"""Put a stored data version through its suite, without reading its text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headwater.checks.suites import FACTS, check_rows
from headwater.ledger.entries import Build, CheckResult
from headwater.steps.contract import Context

if TYPE_CHECKING:
    import polars as pl


def check_version(
    context: Context, build: Build, columns: Sequence[str] = (), **findings: pl.Expr
) -> list[CheckResult]:
    """`columns` are those that the `findings` look at."""
    from headwater.records.chunks import outline_of

    rows = outline_of(context.chunks(build), *FACTS, *columns)
    return check_rows(build.asset, rows, context.settings.checks, **findings)
