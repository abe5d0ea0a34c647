"""The `unlearned` step: leave out the rows that may no longer be used."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from headwater.assets.data.checking import check_version
from headwater.checks.suites import data_checks
from headwater.ledger.entries import Build, CheckResult
from headwater.lineage.restrictions import Restrictions, mention_keys
from headwater.steps.contract import Attempt, Chunks, Context, Step

if TYPE_CHECKING:
    import polars as pl


class Unlearned(Step):
    """The minimized rows, without those under a request, withdrawn or past their retention.

    Its decisions are the forget set.
    """

    name = "unlearned"
    version = 1
    group = "data"
    kinds = frozenset({"polars", "parquet"})
    inputs = ("minimized",)
    checks = data_checks("unlearned")
    binding = True

    def parameters(self, context: Context) -> dict[str, Any]:
        return Restrictions.in_force(context.workspace, context.settings).summary()

    def compute(self, context: Context, attempt: Attempt) -> Chunks:
        import polars as pl

        from headwater.records.chunks import columns_of
        from headwater.steps.work import Work

        chunks = context.chunks("minimized")
        barred = columns_of(chunks, "id").join(_barred(context), on="id")
        kept = Work(context, attempt, None, context.count("minimized")).without(chunks, barred)
        return Chunks(kept, barred.with_columns(action=pl.lit("dropped")))

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        import polars as pl

        is_barred = pl.col("id").is_in(_barred(context)["id"].implode())
        return check_version(context, build, restricted=is_barred)


def _barred(context: Context) -> "pl.DataFrame":
    """Select the `id` of each row that may not be used, with the `reason`."""
    import polars as pl

    from headwater.audit.matching import with_copies
    from headwater.people.index import scan_index

    workspace = context.workspace
    restrictions = Restrictions.in_force(workspace, context.settings)
    if mention_keys(request for request in restrictions.requests if request.state != "erased"):
        for chunk in context.chunks("raw"):  # minimizing may have replaced the very words
            restrictions = restrictions.with_mentions_in(chunk.read(), workspace.key)
    # A row may have come again under another id since its request was opened.
    waiting = [r for r in restrictions.requests if r.state == "open" and r.target != "mention"]
    requests = restrictions.requests + with_copies(context, waiting)
    restrictions = replace(restrictions, requests=requests)
    # `minimized` may be from an earlier `raw` than the current one.
    ancestor = workspace.ledger.build(context.current("minimized").ancestors["raw"])
    indexes = dict.fromkeys(raw.tables["index"] for raw in (context.current("raw"), ancestor))
    entries = pl.concat(scan_index(workspace.store, name) for name in indexes)
    reasons = entries.select("id", reason=restrictions.reason()).unique("id", keep="first")
    return reasons.drop_nulls().collect()
