from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.data.checking import check_version
from headwater.assets.inputs.encoders import approval_parameters, encoder_files, encoder_parameters
from headwater.assets.inputs.language_models import language_models
from headwater.checks.approvals import APPROVALS_HOLD, check_approvals
from headwater.checks.suites import data_checks
from headwater.errors import InputError
from headwater.hashing import digest_file
from headwater.ledger.entries import Build, CheckResult
from headwater.lineage.restrictions import Restrictions
from headwater.people.directory import CORRECTIONS
from headwater.progress import Progress
from headwater.settings.schema import Settings
from headwater.steps.contract import Attempt, Check, Chunks, Context, Step
from headwater.steps.influence import influence_of, inherited

if TYPE_CHECKING:
    import polars as pl

    from headwater.curation.relabelling import LabelDecision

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
        self._doubts = table.likely_errors != "keep" or bool(table.judge)
        self.inputs = ("unlearned", *["preference_features"] * bool(table.rules))
        self.checks = (*data_checks("relabelled"), _MATCHED, *[APPROVALS_HOLD] * bool(table.rules))

    def prepare(self, context: Context) -> None:
        corrections_file(context)
        if self._doubts:
            encoder_files(context, download=True)
        if self.settings.judge:
            language_models(context).prepare(self.settings.judge, _JUDGE, minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        path, judge = corrections_file(context), self.settings.judge
        in_force = Restrictions.in_force(context.workspace, context.settings)
        doubts = self._doubts and encoder_parameters(context) | {
            "l2": context.settings.reward_model.l2
        }
        return self.settings.model_dump() | {
            "corrections": digest_file(path) if path else None,
            "restrictions": in_force.summary() if path else None,
            "rules": approval_parameters(context, self.settings.rules),
            "doubts": doubts or None,
            "judge_identity": judge and language_models(context).identity(judge, _JUDGE),
        }

    def compute(self, context: Context, attempt: Attempt) -> Chunks:
        """Rules, weights and doubts are fitted to all the rows, so they hold them in memory."""
        import polars as pl

        from headwater.assets.data.corrections import corrections_in_force
        from headwater.assets.data.voting import settle
        from headwater.curation.features.contrasts import contrasts_of
        from headwater.curation.reliability import annotator_weights
        from headwater.records.schema import opening_prompt
        from headwater.steps.work import Work

        work = Work(context, attempt, None, context.count("unlearned"))
        path = corrections_file(context)
        corrections = corrections_in_force(context, path) if path else None
        by_row = corrections.by_row if corrections else {}
        relabel = partial(settle, work, context.chunks("unlearned"), by_row)
        pool = cache(lambda: context.rows("unlearned").filter(kind="pair", split="train"))
        rulings, weights, consumed = dict[str, "LabelDecision"](), None, []
        details: dict[str, Any] = {}
        if self.settings.rules:
            from headwater.assets.data.features import FittedFeatures

            fitted = FittedFeatures(context, self.name)
            rulings, details["approvals"] = fitted.rulings(), fitted.record
            consumed.append(inherited(context, context.current("preference_features")))
        if self.settings.votes == "weighted":
            weights = annotator_weights(contrasts_of(pool()).values())
        output = relabel(rulings, weights)
        if self._doubts:
            settled = pl.concat(piece.read() for piece in output.chunks).sort("id")
            output = relabel(rulings | self._resolve(context, settled), weights)
        if weights or self._doubts:
            fitted_on = pool().select("id", opening_prompt()).iter_rows()
            consumed.append(influence_of(context, fitted_on, "fitted"))
        if corrections and corrections.index.height:
            output = replace(output, index=corrections.index, sources={CORRECTIONS: None})
            consumed.append(influence_of(context, ((c, "") for c in corrections.used), "corrected"))
        return replace(output, details=details, consumed=pl.concat(consumed) if consumed else None)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        unmatched = build.metrics["unmatched_corrections"]
        return [
            *check_version(context, build),
            _MATCHED.result(
                not unmatched, f"{unmatched:,.0f} corrections name no row of unlearned."
            ),
            *([check_approvals(build.details["approvals"])] if self.settings.rules else []),
        ]

    def _resolve(self, context: Context, rows: pl.DataFrame) -> dict[str, LabelDecision]:
        """The judge has its say on the most doubtful pairs, and the setting covers the rest."""
        from headwater.assets.data.label_issues import find_label_issues
        from headwater.curation.features.contrasts import comparison_key
        from headwater.curation.judge import preference
        from headwater.curation.relabelling import LabelDecision, oriented
        from headwater.records.schema import question_text, reply_text

        table, doubtful, rulings = self.settings, find_label_issues(context, rows), {}
        if table.likely_errors != "keep":
            for row in doubtful.filter(doubtful["chance"] < table.error_below).to_dicts():
                label = oriented(row, 1 - row["label"]) if table.likely_errors == "flip" else None
                rulings[comparison_key(row)] = LabelDecision(
                    label, "likely_error", "out_of_fold_model"
                )
        if table.judge:
            model = language_models(context).open(table.judge, _JUDGE, minimized=True)
            asked = doubtful.head(table.judged_pairs).to_dicts()
            progress = Progress("Asking the judge", len(asked))
            for row in asked:
                texts = question_text(row["prompt"]), reply_text(row["a"]), reply_text(row["b"])
                if lead := preference(model, *texts, [[vote["id"] for vote in row["votes"]]]):
                    label = oriented(row, float(lead > 0))
                    rulings[comparison_key(row)] = LabelDecision(
                        label, "judge", f"model:{table.judge}"
                    )
                progress.advance()
        return rulings


def corrections_file(context: Context) -> Path | None:
    name = context.settings.relabel.corrections
    if name is None:
        return None
    path = context.workspace.folder / Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"relabel.corrections names {name}, which does not exist. Correct it.")
    return path
