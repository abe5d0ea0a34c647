from typing import TYPE_CHECKING, Any

from headwater.assets.data.checking import check_version
from headwater.checks.suites import data_checks
from headwater.ledger.entries import Build, Verdict
from headwater.restrictions import Restrictions, mention_keys
from headwater.steps.contract import Attempt, Context, Pieces, Step

if TYPE_CHECKING:
    import polars as pl

_TERMS = ("source", "people", "time", "copy_key")  # the columns that restrictions look at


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

    def compute(self, context: Context, attempt: Attempt) -> Pieces:
        import polars as pl

        from headwater.pieces import columns_of
        from headwater.steps.work import Work

        pieces = context.pieces("minimized")
        barred = (
            columns_of(pieces, "id", *_TERMS)
            .select("id", "piece", reason=_reason(context))
            .drop_nulls()
        )
        kept = Work(context, attempt, None, context.count("minimized")).without(pieces, barred)
        return Pieces(kept, barred.with_columns(action=pl.lit("dropped")))

    def check(self, context: Context, build: Build) -> list[Verdict]:
        return check_version(context, build, _TERMS, restricted=_reason(context).is_not_null())


def _reason(context: Context) -> "pl.Expr":
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    if mention_keys(request for request in restrictions.requests if request.state != "erased"):
        for piece in context.pieces("raw"):  # minimizing may have replaced the very words
            restrictions = restrictions.with_mentions_in(piece.read(), context.workspace.key)
    return restrictions.reason()
