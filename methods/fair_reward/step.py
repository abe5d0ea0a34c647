"""The asset `fair_reward`: fit the frontier, register one posterior, and check its parity."""

from collections.abc import Mapping
from typing import Any

from headwater.assets.base.auxiliary import HeldOutScores, TrainingResult
from headwater.assets.base.scorer import ScorerModel, consumed_rows
from headwater.assets.inputs.files import digest_of_file
from headwater.assets.training.results import TrainedShard
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.steps.contract import Attempt, Check, Context

FAIR = Check(
    "within_tolerance",
    "Its parity gap on validation is within the tolerance.",
    blocking=False,
    version=2,
    holds_release=True,
)
CONVERGED = Check("chains_agree", "R-hat is under 1.1 for every weight.", blocking=False)
_MEANING = "One less the squared error on a held-out case. The baseline gives all the same score."


class FairReward(ScorerModel[FairRewardSettings]):
    """A Bayesian scorer under the matched Gibbs posterior, held to score two groups alike."""

    name = "fair_reward"
    version = 3
    libraries = ("numpy", "scipy", "torch", "transformers")
    model_spec = ModelSpec(
        suffix="fair-reward",
        task="classification",
        description="A Bayesian scorer that is held to treat two groups alike",
    )
    settings_class = FairRewardSettings
    checks = (*ScorerModel.checks, FAIR, CONVERGED)
    headline = ("penalty", "accuracy", "parity_gap", "calibration_error", "r_hat", "acceptance")

    def __init__(self, settings: FairRewardSettings) -> None:
        super().__init__(settings, reads_rows=not settings.table, embeds=not settings.table)

    def prepare(self, context: Context) -> None:
        from headwater.methods.fair_reward.groups import refuse_stored_group

        super().prepare(context)
        refuse_stored_group(context, self.settings.sensitive)
        self.parameters(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        raw = context.workspace.ledger.current("raw") if self.embeds else None
        return super().parameters(context) | {
            "table_sha256": digest_of_file(context, self.settings.table, "fair_reward.table"),
            # A group may change in a source's file while no row does.
            "files": raw and raw.fingerprint.parameters["files"],
        }

    def learn(self, context: Context, attempt: Attempt) -> TrainingResult:
        import polars as pl

        from headwater.methods.fair_reward.frontier import choose, fit_frontier
        from headwater.methods.fair_reward.metrics import measure_with_intervals
        from headwater.methods.fair_reward.splits import make_splits
        from headwater.models.tables import save_scorer

        settings = self.settings
        splits = make_splits(context, settings, self.encoder(context))
        train, validation, test = splits.datasets
        posteriors = fit_frontier(train, settings, context.settings.seed)
        eligible = [posterior for posterior in posteriors if posterior.method == settings.method]
        best = choose(eligible, validation, settings.tolerance)
        metrics = measure_with_intervals(best.scores(test), test.labels, test.groups)
        metrics |= best.diagnostics | {"penalty": best.penalty, "elbo": best.elbo}
        metrics["validation_gap"] = best.evaluate(validation)["parity_gap"]
        metrics["base_rate"] = float(train.labels.mean())
        tensors = save_scorer({"draws": best.draws}, splits.schema, attempt.folder)
        trained = consumed_rows(context, splits.train, "trained")
        consumed = pl.concat([trained, consumed_rows(context, splits.validation, "chosen_by")])
        left_out = {case.origin.id: "over_max_rows" for case in splits.cases}
        left_out |= {case.origin.id: "validation" for case in splits.validation}
        frontier = [
            {"method": posterior.method, "penalty": posterior.penalty, "chosen": posterior is best}
            | posterior.evaluate(test)
            | posterior.diagnostics
            | {"elbo": posterior.elbo}
            for posterior in posteriors
        ]
        return TrainingResult(
            tensors,
            f"the {settings.method} posterior, at a penalty of {best.penalty:g}",
            TrainedShard(tensors, consumed, len(train.labels), metrics=metrics, left_out=left_out),
            splits.notes,
            page={"frontier": frontier},
            index=splits.table.index if splits.table else None,
            base=self.base(context),
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        gap, tolerance = build.metrics["validation_gap"], self.settings.tolerance
        message = f"The parity gap on validation is {gap:.3f}, and the tolerance is {tolerance:g}."
        if gap > tolerance:
            message += " Add larger fair_reward.penalties, or more rows:"
            message += " few rows always show some gap."
        if (r_hat := build.metrics.get("r_hat")) is None:
            mixing = CONVERGED.result(True, "Not measured: a variational posterior has no chains.")
        else:
            remedy = " Raise fair_reward.sweeps." if r_hat >= 1.1 else ""
            mixing = CONVERGED.result(r_hat < 1.1, f"The largest R-hat is {r_hat:.3f}.{remedy}")
        return [*super().check(context, build), FAIR.result(gap <= tolerance, message), mixing]

    def held_out(self, context: Context, builds: Mapping[str, Build]) -> HeldOutScores | None:
        import numpy as np

        from headwater.assets.training.cases import unseen
        from headwater.methods.fair_reward.splits import read_cases
        from headwater.models.serving.predictions import posterior_scores

        cases = unseen(context, read_cases(context, self.settings)[0], builds.values())
        if not (cases := cases[: self.settings.max_rows]):
            return None
        predictions = {
            name: posterior_scores(tensors, inputs)["score"]
            for name, tensors, inputs in self.inputs_for(context, builds, cases)
        }
        predictions["base"] = np.full(len(cases), builds["candidate"].metrics["base_rate"])
        labels = np.array([case.label for case in cases])
        scores = {name: 1 - (predicted - labels) ** 2 for name, predicted in predictions.items()}
        return HeldOutScores(scores, _MEANING, consumed_rows(context, cases, "measured"))
