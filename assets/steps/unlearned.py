from typing import Any

from headwater.checks.suites import check_rows, data_checks
from headwater.ledger.entries import Build, Verdict
from headwater.restrictions import Restrictions
from headwater.steps.contract import Attempt, Context, Rows, Step


class Unlearned(Step):
    """The same rows without those under a request, a withdrawn source or expired retention.

    Its decisions are the forget set.
    """

    name = "unlearned"
    group = "data"
    kinds = frozenset({"polars", "parquet"})
    inputs = ("minimized",)
    checks = data_checks("unlearned")
    binding = True

    def parameters(self, context: Context) -> dict[str, Any]:
        return Restrictions.in_force(context.workspace, context.settings).summary()

    def compute(self, context: Context, attempt: Attempt) -> Rows:
        import polars as pl

        restrictions = Restrictions.in_force(context.workspace, context.settings)
        rows = context.rows("minimized").with_columns(reason=restrictions.reason())
        barred = rows.drop_nulls("reason").select("id", "reason", action=pl.lit("dropped"))
        return Rows(rows.filter(pl.col("reason").is_null()), barred)

    def check(self, context: Context, build: Build) -> list[Verdict]:
        restricted = (
            Restrictions.in_force(context.workspace, context.settings).reason().is_not_null()
        )
        rows = context.rows(build)
        return check_rows(self.name, rows, context.settings.checks, restricted=restricted)
