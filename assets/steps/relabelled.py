from pathlib import Path
from typing import Any

from headwater.checks.suites import check_rows, data_checks
from headwater.errors import InputError
from headwater.hashing import digest_file
from headwater.ledger.entries import Build, Verdict
from headwater.steps.contract import Attempt, Check, Context, Rows, Step

_MATCHED = Check("corrections_matched", "Every correction names a row.", blocking=False)


class Relabelled(Step):
    """One label per comparison, from votes and corrections. The original labels are kept."""

    name = "relabelled"
    group = "data"
    kinds = frozenset({"python", "parquet"})
    inputs = ("unlearned",)
    checks = (*data_checks("relabelled"), _MATCHED)

    def prepare(self, context: Context) -> None:
        _corrections_file(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        path = _corrections_file(context)
        return {"corrections": digest_file(path) if path else None}

    def compute(self, context: Context, attempt: Attempt) -> Rows:
        from headwater.curation.corrections import read_corrections
        from headwater.curation.relabelling import relabel

        path = _corrections_file(context)
        return relabel(context.rows("unlearned"), read_corrections(path, path.name) if path else {})

    def check(self, context: Context, build: Build) -> list[Verdict]:
        unmatched = build.metrics["unmatched_corrections"]
        matched = _MATCHED.verdict(
            not unmatched, f"{unmatched:,.0f} corrections name no row of unlearned."
        )
        return [*check_rows(self.name, context.rows(build), context.settings.checks), matched]


def _corrections_file(context: Context) -> Path | None:
    name = context.settings.relabel.corrections
    if name is None:
        return None
    path = context.workspace.folder / Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"relabel.corrections names {name}, which does not exist. Correct it.")
    return path
