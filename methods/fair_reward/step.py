from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from headwater.assets.base.auxiliary import HeldOutScores, TrainingResult
from headwater.assets.base.scorer import ScorerModel, reach_of
from headwater.assets.inputs.files import content_of
from headwater.assets.training.results import TrainedShard
from headwater.errors import InputError
from headwater.ledger.entries import Build, CheckResult, ModelSpec
from headwater.methods.fair_reward.checks import FAIR, MIXED, check_posterior
from headwater.methods.fair_reward.settings import FairRewardSettings
from headwater.steps.contract import Attempt, Context

if TYPE_CHECKING:
    from headwater.assets.training.cases import Case, IndexedTable

_FEWEST = 5  # of each group, in each part
_VALIDATION = 0.25  # of the cases that are not held out


class FairReward(ScorerModel[FairRewardSettings]):
    """A Bayesian scorer under the matched Gibbs posterior, held to score two groups alike."""

    name = "fair_reward"
    version = 1
    libraries = ("numpy", "scipy", "torch", "transformers")
    model_spec = ModelSpec(
        suffix="fair-reward",
        task="classification",
        description="A Bayesian scorer that is held to treat two groups alike",
    )
    settings_class = FairRewardSettings
    checks = (*ScorerModel.checks, FAIR, MIXED)
    headline = ("penalty", "accuracy", "parity_gap", "calibration_error", "r_hat", "acceptance")

    def __init__(self, table: FairRewardSettings) -> None:
        super().__init__(table, reads_rows=not table.table, embeds=not table.table)

    def prepare(self, context: Context) -> None:
        from headwater.methods.fair_reward.groups import require_kept_apart

        super().prepare(context)
        require_kept_apart(context, self.settings.sensitive)
        self.parameters(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        """A group may change in a source while no row does."""
        raw = context.workspace.ledger.current("raw") if self.embeds else None
        return super().parameters(context) | {
            "table_sha256": content_of(context, self.settings.table, "fair_reward.table"),
            "files": raw and raw.fingerprint.parameters["files"],
        }

    def learn(self, context: Context, attempt: Attempt) -> TrainingResult:
        import numpy as np
        import polars as pl

        from headwater.assets.training.cases import chance, inputs_of
        from headwater.methods.fair_reward.frontier import Cases, choose, fit_frontier
        from headwater.methods.fair_reward.groups import groups_of
        from headwater.methods.fair_reward.measures import with_intervals
        from headwater.models.tables import fitted_plan, save_scorer

        settings, (cases, table, features) = self.settings, self._cases(context)
        groups = dict(zip(map(id, cases), groups_of(context, cases, settings), strict=True))
        parts: dict[str, list[Case]] = {"trained": [], "chosen_by": [], "measured": []}
        for case in cases:
            validates = chance(context, "validation", case.origin) < _VALIDATION
            own = parts["measured" if case.held_out else "chosen_by" if validates else "trained"]
            own += [case] * (len(own) < settings.max_rows)
        inputs: dict[str, Any] = {"classes": [settings.label, settings.positive]}
        if table:
            inputs["columns"] = fitted_plan([own.fields for own in parts["trained"]], features)
        train, validation, test = sets = [
            Cases(
                inputs_of(context, own, inputs, self.encoder(context)),
                np.array([case.label for case in own], float),
                np.array([groups[id(case)] for case in own]),
            )
            for own in parts.values()
        ]
        if (
            fewest := min((own.groups == group).sum() for own in sets for group in (0, 1))
        ) < _FEWEST:
            raise InputError(
                f"fair_reward needs {_FEWEST} cases of each group to train on, to validate on"
                f" and to test on, and one part has {fewest}. Add rows, or check filter.test_share."
            )
        if len(set(train.labels)) < 2:
            raise InputError("All of fair_reward's cases have one label. Check label and positive.")
        posteriors = fit_frontier(train, settings, context.settings.seed)
        best = choose(
            [p for p in posteriors if p.method == settings.method], validation, settings.tolerance
        )
        metrics = with_intervals(best.scores(test), test.labels, test.groups) | best.diagnostics
        metrics |= {"penalty": best.penalty, "validation_gap": best.on(validation)["parity_gap"]}
        metrics["base_rate"] = float(train.labels.mean())
        tensors = save_scorer({"draws": best.draws}, inputs, attempt.folder)
        consumed = pl.concat(
            reach_of(context, own, via) for via, own in parts.items() if via != "measured"
        )
        left_out = {c.origin.id: "over_max_rows" for c in cases} | {
            c.origin.id: "validation" for c in parts["chosen_by"]
        }
        unknown = int(np.isnan(list(groups.values())).sum())
        notes = [f"{unknown:,} cases have no group. They count in all but the gap."] * bool(unknown)
        frontier = [
            {"method": p.method, "penalty": p.penalty, "chosen": p is best}
            | p.on(test)
            | p.diagnostics
            for p in posteriors
        ]
        return TrainingResult(
            tensors,
            f"the {settings.method} posterior, at a penalty of {best.penalty:g}",
            TrainedShard(tensors, consumed, len(train.labels), metrics=metrics, left_out=left_out),
            [*(table.notes if table else ()), *notes],
            page={"frontier": frontier},
            index=table.index if table else None,
            base=self.base(context),
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return [
            *super().check(context, build),
            *check_posterior(build.metrics, self.settings.tolerance),
        ]

    def held_out(self, context: Context, contenders: Mapping[str, Build]) -> HeldOutScores | None:
        import numpy as np

        from headwater.assets.training.cases import unseen
        from headwater.models.serving.predictions import posterior_scores

        if not (
            cases := unseen(context, self._cases(context)[0], contenders.values())[
                : self.settings.max_rows
            ]
        ):
            return None
        said = {
            name: posterior_scores(tensors, inputs)["score"]
            for name, tensors, inputs in self.inputs_for(context, contenders, cases)
        }
        said["base"] = np.full(len(cases), contenders["candidate"].metrics["base_rate"])
        labels = np.array([case.label for case in cases])
        meaning = (
            "One less the squared error on a held-out case. The baseline gives all the same score."
        )
        scores = {name: 1 - (own - labels) ** 2 for name, own in said.items()}
        return HeldOutScores(scores, meaning, reach_of(context, cases, "measured"))

    def _cases(self, context: Context) -> tuple[list[Case], IndexedTable | None, list[str]]:
        from headwater.assets.training.cases import (
            features_in,
            from_feedback,
            from_table,
            needs_of,
            open_table,
        )

        settings = self.settings
        if not (settings.table and settings.label):
            return from_feedback(context), None, []
        needed = needs_of(settings, self.name) | {"fair_reward.sensitive": [settings.sensitive]}
        table = open_table(
            context, settings.table, "fair_reward.table", self.name, needed, settings.subject_field
        )
        features = features_in(table, settings, settings.sensitive)
        if not (
            features
            and (
                cases := from_table(
                    context, table, features, settings.label, None, settings.positive
                )
            )
        ):
            raise InputError(
                f"{settings.table} has no row with features and a usable {settings.label}. Unless"
                " its values are 1 and 0 or the like, name the good one in fair_reward.positive."
            )
        return cases, table, features
