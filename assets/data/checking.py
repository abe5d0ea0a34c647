"""Put a stored data version through its suite, without reading its text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headwater.checks.suites import FACTS, check_rows
from headwater.ledger.entries import Build, Verdict
from headwater.steps.contract import Context

if TYPE_CHECKING:
    import polars as pl


def check_version(
    context: Context, build: Build, columns: Sequence[str] = (), **findings: pl.Expr
) -> list[Verdict]:
    """`columns` are those that the `findings` look at."""
    from headwater.pieces import outline_of

    rows = outline_of(context.pieces(build), *FACTS, *columns)
    return check_rows(build.topic, rows, context.settings.checks, **findings)
