"""The `relabelled` step: decide each comparison's label."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from headwater.assets.data.approvals import approval_parameters
from headwater.assets.data.checking import check_version
from headwater.assets.inputs.encoders import encoder_files, encoder_parameters
from headwater.assets.inputs.files import file_named
from headwater.assets.inputs.language_models import language_models
from headwater.checks.approvals import APPROVALS_HOLD, check_approvals
from headwater.checks.suites import data_checks
from headwater.hashing import digest_file
from headwater.ledger.entries import Build, CheckResult
from headwater.lineage.restrictions import Restrictions
from headwater.people.directory import CORRECTIONS
from headwater.settings.schema import Settings
from headwater.steps.contract import Attempt, Check, Chunks, Context, Step
from headwater.steps.influence import influence_of, inherited

_JUDGE = "relabel.judge"
_MATCHED = Check("corrections_matched", "Every correction names a row.", blocking=False)


class Relabelled(Step):
    """One label per comparison, from votes, approved rules and review. The originals are kept."""

    name = "relabelled"
    version = 1
    group = "data"
    kinds = frozenset({"python", "parquet"})

    def __init__(self, settings: Settings) -> None:
        self.settings = table = settings.relabel
        self._finds_issues = table.likely_errors != "keep" or bool(table.judge)
        self.inputs = ("unlearned", "preference_features") if table.rules else ("unlearned",)
        self.checks = (*data_checks("relabelled"), _MATCHED)
        if table.rules:
            self.checks += (APPROVALS_HOLD,)

    def prepare(self, context: Context) -> None:
        corrections_file(context)
        if self._finds_issues:
            encoder_files(context, download=True)
        if self.settings.judge:
            language_models(context).prepare(self.settings.judge, _JUDGE, minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        path, judge = corrections_file(context), self.settings.judge
        in_force = Restrictions.in_force(context.workspace, context.settings)
        scorer = {"l2": context.settings.reward_model.l2, "whole_text": True}
        return self.settings.model_dump() | {
            "corrections": digest_file(path) if path else None,
            "restrictions": in_force.summary() if path else None,
            "rules": approval_parameters(context, self.settings.rules),
            "doubts": encoder_parameters(context) | scorer if self._finds_issues else None,
            "judge_identity": judge and language_models(context).identity(judge, _JUDGE),
        }

    def compute(self, context: Context, attempt: Attempt) -> Chunks:
        """Settle the labels. Rules, vote weights and label issues need all the rows in memory."""
        import polars as pl

        from headwater.assets.data.corrections import corrections_in_force
        from headwater.assets.data.voting import resolve_votes
        from headwater.curation.features.contrasts import contrasts_of
        from headwater.curation.reliability import annotator_weights
        from headwater.records.schema import opening_prompt
        from headwater.steps.work import Work

        work = Work(context, attempt, None, context.count("unlearned"))
        path = corrections_file(context)
        corrections = corrections_in_force(context, path) if path else None
        by_row = corrections.by_row if corrections else {}
        relabel = partial(resolve_votes, work, context.chunks("unlearned"), by_row)
        train_pairs = cache(lambda: context.rows("unlearned").filter(kind="pair", split="train"))
        by_rules, weights, consumed = {}, None, []
        details: dict[str, Any] = {}
        if self.settings.rules:
            from headwater.assets.data.features import FittedFeatures

            fitted = FittedFeatures(context, self.name)
            by_rules, details["approvals"] = fitted.label_decisions(), fitted.record
            consumed.append(inherited(context, context.current("preference_features")))
        if self.settings.votes == "weighted":
            weights = annotator_weights(contrasts_of(train_pairs()).values())
        output = relabel(by_rules, weights)
        if self._finds_issues:
            from headwater.assets.data.label_issues import resolve_label_issues

            settled = pl.concat(chunk.read() for chunk in output.chunks).sort("id")
            output = relabel(by_rules | resolve_label_issues(context, settled), weights)
        if weights or self._finds_issues:
            fitted_on = train_pairs().select("id", opening_prompt()).iter_rows()
            consumed.append(influence_of(context, fitted_on, "fitted"))
        if corrections and corrections.index.height:
            output = replace(output, index=corrections.index, sources={CORRECTIONS: None})
            consumed.append(influence_of(context, ((c, "") for c in corrections.used), "corrected"))
        return replace(output, details=details, consumed=pl.concat(consumed) if consumed else None)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        unmatched = build.metrics["unmatched_corrections"]
        message = f"{unmatched:,.0f} corrections name no row of unlearned."
        results = [*check_version(context, build), _MATCHED.result(not unmatched, message)]
        if self.settings.rules:
            results.append(check_approvals(build.details["approvals"]))
        return results


def corrections_file(context: Context) -> Path | None:
    name = context.settings.relabel.corrections
    return None if name is None else file_named(context, name, "relabel.corrections")
