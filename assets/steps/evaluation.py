from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headwater.assets.steps.learning import Learner, opening_key
from headwater.assets.steps.policy import Policy
from headwater.assets.steps.reward_model import RewardModel
from headwater.checks.models import check_sample_size, sample_size_check
from headwater.hashing import digest
from headwater.ledger.entries import Build, Verdict
from headwater.releases import MODEL_ASSETS, rival_of
from headwater.steps.contract import Attempt, Context, Files, Step

if TYPE_CHECKING:
    from headwater.records import Pair

REPORT = "report.html"


class Evaluation(Step):
    """Held-out accuracy and AUC with intervals, beside length, the base model and the champion."""

    name = "evaluation"
    group = "release"
    kinds = frozenset({"python", "mlflow"})
    inputs = ("relabelled", *MODEL_ASSETS)
    checks = tuple(map(sample_size_check, MODEL_ASSETS))

    def parameters(self, context: Context) -> dict[str, Any]:
        rivals = {model: _contenders(context, model).get("champion") for model in MODEL_ASSETS}
        champions = {model: build.version for model, build in rivals.items() if build}
        shared = context.settings.model_dump(include={"name", "seed", "device"})
        return context.settings.evaluation.model_dump() | shared | {"champions": champions}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.audit.evaluation_report import render_report
        from headwater.models.reward.bradley_terry import length_differences
        from headwater.records import ranked_pairs
        from headwater.statistics import wins

        rows, seed = context.rows("relabelled"), context.settings.seed
        longer_wins = bool(
            wins(length_differences(ranked_pairs(rows, "train", seed))).mean() >= 0.5
        )
        results = {
            learner.name: _evaluate(context, learner, ranked_pairs(rows, "test", seed), longer_wins)
            for learner in (RewardModel(), Policy())
        }
        versions = {name: context.current(name).version for name in self.inputs}
        report = attempt.folder / REPORT
        report.write_text(render_report(context.settings.name, results, versions), encoding="utf-8")
        context.tracker.client.log_artifact(attempt.run_id, str(report))
        metrics = {f"{model}.{k}": v for model, found in results.items() for k, v in found.items()}
        return Files("documents", digest([versions, metrics]), metrics=metrics)

    def check(self, context: Context, build: Build) -> list[Verdict]:
        least = context.settings.checks.min_test_pairs
        return [check_sample_size(m, int(build.metrics[f"{m}.pairs"]), least) for m in MODEL_ASSETS]


def _contenders(context: Context, model: str) -> dict[str, Build]:
    candidate = context.current(model)
    rival = rival_of(context.workspace, context.settings, candidate)
    champion = {"champion": context.workspace.ledger.build(rival.build)} if rival else {}
    return {"candidate": candidate} | champion


def _evaluate(
    context: Context, learner: Learner, pairs: list[Pair], longer_wins: bool
) -> dict[str, float]:
    from headwater.models.comparison import compare
    from headwater.models.reward.bradley_terry import length_differences

    contenders = _contenders(context, learner.name)
    # A champion trained under another seed or test share may have seen today's test prompts.
    seen = {
        key for build in contenders.values() for key in context.table(build, "consumed")["opening"]
    }
    unseen = [pair for pair in pairs if opening_key(context, pair) not in seen]
    judged, margins = learner.margins(context, contenders, unseen) if unseen else ([], {})
    if not judged:
        return {"pairs": 0.0}
    return compare(
        judged, margins | {"length": length_differences(judged) * (1 if longer_wins else -1)}
    )
