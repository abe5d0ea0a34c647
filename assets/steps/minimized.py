from functools import lru_cache
from typing import Any

from headwater.checks.suites import check_rows, data_checks
from headwater.ledger.entries import Build, Verdict
from headwater.steps.contract import Attempt, Context, Rows, Step


class Minimized(Step):
    """The same rows with emails, phones, cards, IBANs and secrets replaced by placeholders."""

    name = "minimized"
    group = "data"
    kinds = frozenset({"python", "parquet"})
    inputs = ("filtered",)
    checks = data_checks("minimized")

    def parameters(self, context: Context) -> dict[str, Any]:
        return context.settings.minimize.model_dump()

    def compute(self, context: Context, attempt: Attempt) -> Rows:
        from headwater.curation.minimize.redaction import minimize
        from headwater.curation.minimize.rules import find_spans

        # System prompts and opening turns recur, and need scanning only once.
        return minimize(context.rows("filtered"), lru_cache(2**14)(find_spans))

    def check(self, context: Context, build: Build) -> list[Verdict]:
        from headwater.curation.minimize.redaction import count_findings
        from headwater.curation.minimize.rules import find_spans

        rows = context.rows(build)
        findings = count_findings(rows, find_spans)
        return check_rows(self.name, rows, context.settings.checks, findings=findings)
