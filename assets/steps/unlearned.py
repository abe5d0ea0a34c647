from typing import TYPE_CHECKING, Any

from headwater.checks.suites import check_rows, data_checks
from headwater.ledger.entries import Build, Verdict
from headwater.restrictions import Restrictions, mention_keys
from headwater.steps.contract import Attempt, Context, Rows, Step

if TYPE_CHECKING:
    import polars as pl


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

        rows = context.rows("minimized").with_columns(reason=_reason(context))
        barred = rows.drop_nulls("reason").select("id", "reason", action=pl.lit("dropped"))
        return Rows(rows.filter(pl.col("reason").is_null()), barred)

    def check(self, context: Context, build: Build) -> list[Verdict]:
        rows, restricted = context.rows(build), _reason(context).is_not_null()
        return check_rows(self.name, rows, context.settings.checks, restricted=restricted)


def _reason(context: Context) -> "pl.Expr":
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    if mention_keys(request for request in restrictions.requests if request.state != "erased"):
        # Minimizing may have replaced the very words.
        restrictions = restrictions.with_mentions_in(context.rows("raw"), context.workspace.key)
    return restrictions.reason()
