from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.data.checking import check_version
from headwater.assets.data.minimizing import language_models
from headwater.assets.steps.studies import approval_parameters, encoder_files, encoder_parameters
from headwater.assets.training.teaching import influence_of, inherited
from headwater.checks.approvals import APPROVALS_HOLD, check_approvals
from headwater.checks.suites import data_checks
from headwater.errors import InputError
from headwater.hashing import digest_file
from headwater.ledger.entries import Build, Verdict
from headwater.people.directory import CORRECTIONS
from headwater.progress import Progress
from headwater.restrictions import Restrictions
from headwater.settings.schema import Settings
from headwater.steps.contract import Attempt, Check, Context, Pieces, Step

if TYPE_CHECKING:
    import polars as pl

    from headwater.curation.relabelling import Ruling

_JUDGE = "relabel.judge"
_MATCHED = Check("corrections_matched", "Every correction names a row.", blocking=False)


class Relabelled(Step):
    """One label per comparison, from votes, approved rules and review. The originals are kept."""

    name = "relabelled"
    group = "data"
    kinds = frozenset({"python", "parquet"})

    def __init__(self, settings: Settings) -> None:
        self._table = table = settings.relabel
        self._doubts = table.likely_errors != "keep" or bool(table.judge)
        self.inputs = ("unlearned", *["preference_features"] * bool(table.rules))
        self.checks = (*data_checks("relabelled"), _MATCHED, *[APPROVALS_HOLD] * bool(table.rules))

    def prepare(self, context: Context) -> None:
        corrections_file(context)
        if self._doubts:
            encoder_files(context, download=True)
        if self._table.judge:
            language_models(context).prepare(self._table.judge, _JUDGE, minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        path, judge = corrections_file(context), self._table.judge
        in_force = Restrictions.in_force(context.workspace, context.settings)
        doubts = self._doubts and encoder_parameters(context) | {
            "l2": context.settings.reward_model.l2
        }
        return self._table.model_dump() | {
            "corrections": digest_file(path) if path else None,
            "restrictions": in_force.summary() if path else None,
            "rules": approval_parameters(context, self._table.rules),
            "doubts": doubts or None,
            "judge_identity": judge and language_models(context).identity(judge, _JUDGE),
        }

    def compute(self, context: Context, attempt: Attempt) -> Pieces:
        """Rules, weights and doubts are fitted to all the rows, so they hold them in memory."""
        import polars as pl

        from headwater.assets.data.corrections import corrections_in_force
        from headwater.assets.data.voting import settle
        from headwater.curation.features.contrasts import contrasts_of
        from headwater.curation.reliability import annotator_weights
        from headwater.records import opening_prompt
        from headwater.steps.work import Work

        work = Work(context, attempt, None, context.count("unlearned"))
        path = corrections_file(context)
        corrections = corrections_in_force(context, path) if path else None
        by_row = corrections.by_row if corrections else {}
        relabel = partial(settle, work, context.pieces("unlearned"), by_row)
        pool = cache(lambda: context.rows("unlearned").filter(kind="pair", split="train"))
        rulings, weights, consumed = dict[str, "Ruling"](), None, []
        details: dict[str, Any] = {}
        if self._table.rules:
            from headwater.assets.data.features import FittedFeatures

            fitted = FittedFeatures(context, self.name)
            rulings, details["approvals"] = fitted.rulings(), fitted.record
            consumed.append(inherited(context, context.current("preference_features")))
        if self._table.votes == "weighted":
            weights = annotator_weights(contrasts_of(pool()).values())
        output = relabel(rulings, weights)
        if self._doubts:
            settled = pl.concat(piece.read() for piece in output.pieces).sort("id")
            output = relabel(rulings | self._resolve(context, settled), weights)
        if weights or self._doubts:
            fitted_on = pool().select("id", opening_prompt()).iter_rows()
            consumed.append(influence_of(context, fitted_on, "fitted"))
        tables = {}
        if corrections and corrections.index.height:
            tables["index"], details["tables"] = corrections.index, [CORRECTIONS]
            consumed.append(influence_of(context, ((c, "") for c in corrections.used), "corrected"))
        tables |= {"consumed": pl.concat(consumed)} if consumed else {}
        return replace(output, details=details, tables=tables)

    def check(self, context: Context, build: Build) -> list[Verdict]:
        unmatched = build.metrics["unmatched_corrections"]
        return [
            *check_version(context, build),
            _MATCHED.verdict(
                not unmatched, f"{unmatched:,.0f} corrections name no row of unlearned."
            ),
            *([check_approvals(build.details["approvals"])] if self._table.rules else []),
        ]

    def _resolve(self, context: Context, rows: pl.DataFrame) -> dict[str, Ruling]:
        """The judge has its say on the most doubtful pairs, and the setting covers the rest."""
        from headwater.assets.data.doubts import doubtful_pairs
        from headwater.curation.features.contrasts import comparison_key
        from headwater.curation.judge import preference
        from headwater.curation.relabelling import Ruling, oriented
        from headwater.records import question_text, reply_text

        table, doubtful, rulings = self._table, doubtful_pairs(context, rows), {}
        if table.likely_errors != "keep":
            for row in doubtful.filter(doubtful["chance"] < table.error_below).to_dicts():
                label = oriented(row, 1 - row["label"]) if table.likely_errors == "flip" else None
                rulings[comparison_key(row)] = Ruling(label, "likely_error", "out_of_fold_model")
        if table.judge:
            model = language_models(context).open(table.judge, _JUDGE, minimized=True)
            asked = doubtful.head(table.judged_pairs).to_dicts()
            progress = Progress("Asking the judge", len(asked))
            for row in asked:
                texts = question_text(row["prompt"]), reply_text(row["a"]), reply_text(row["b"])
                if lead := preference(model, *texts, [[vote["id"] for vote in row["votes"]]]):
                    label = oriented(row, float(lead > 0))
                    rulings[comparison_key(row)] = Ruling(label, "judge", f"model:{table.judge}")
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
