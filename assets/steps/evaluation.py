"""The `evaluation` step: measure each trained model on held-out data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from headwater.assets.base.auxiliary import AuxiliaryModel
from headwater.assets.base.model import FeedbackModel
from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.checkpoints import builds_to_compare, rival_versions
from headwater.assets.inputs.language_models import language_models
from headwater.assets.reporting import document, keep_findings, keep_samples, publish
from headwater.assets.steps.suites import newly_failing
from headwater.assets.training.rewards import reward_identity
from headwater.assets.training.splits import Split, judge_identity
from headwater.audit.reports import body_of
from headwater.audit.versions import evaluation_of
from headwater.checks.evidence import GateMetric, decisive, other_conditions, quality_condition
from headwater.checks.models import check_sample_size, sample_size_check
from headwater.ledger.entries import Build, CheckResult, Condition
from headwater.steps.contract import Attempt, Context, Files, Step
from headwater.steps.freshness import changes_since, fingerprint_of
from headwater.steps.influence import influence, inherited

if TYPE_CHECKING:
    import polars as pl


@dataclass
class _Findings:
    consumed: list[pl.DataFrame]
    scores: list[pl.DataFrame]
    results: dict[str, dict[str, float]] = field(default_factory=dict)  # by model
    slices: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # by model
    meanings: dict[str, str] = field(default_factory=dict)  # of each auxiliary model's score
    samples: list[dict[str, Any]] = field(default_factory=list)


class Evaluation(Step):
    """Held-out accuracy and the policy's answers, beside the baselines and the earlier models."""

    name = "evaluation"
    version = 2
    libraries = ("peft", "torch", "transformers")
    group = "release"
    kinds = frozenset({"python", "mlflow"})

    def __init__(
        self,
        models: Sequence[FeedbackModel],
        auxiliary: Sequence[AuxiliaryModel[Any]],
        sections: Sequence[str],
        has_suites: bool = False,
    ) -> None:
        """Set up the step. `sections` names the other assets whose reports it includes."""
        self._models = {model.name: model for model in models}
        self._auxiliary = {model.name: model for model in auxiliary}
        self._sections = [*self._auxiliary, *sections]
        rows = ["relabelled"] if models else []
        self.inputs = (*rows, *self._models, *self._sections, *["suites"] * has_suites)
        self.checks = tuple(map(sample_size_check, self._models))

    def prepare(self, context: Context) -> None:
        if judge := context.settings.evaluation.judge:
            language_models(context).prepare(judge, "evaluation.judge", minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        settings, judge = context.settings, context.settings.evaluation.judge
        rivals = {name: rival_versions(context, name) for name in [*self._models, *self._auxiliary]}
        return settings.evaluation.masked(context.workspace.key) | {
            **settings.model_dump(include={"name", "seed", "device"}),
            "champions": {name: of["champion"] for name, of in rivals.items() if of},
            "best": {name: of["best"] for name, of in rivals.items() if "best" in of},
            "limits": settings.gate.model_dump(exclude={"require", "allow_approximate"}),
            "min_test_pairs": settings.checks.min_test_pairs,
            "minimize": detection_parameters(context) if "policy" in self._models else None,
            "judge_identity": judge
            and language_models(context).identity(judge, "evaluation.judge"),
            "dissatisfaction_judge": judge_identity(context),
            "reward": reward_identity(context),
            # An auxiliary model's test data may change while its weights do not.
            "tests": [context.current(name).fingerprint.digest for name in self._auxiliary],
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl

        from headwater.assets.measures.accuracy import score_table
        from headwater.models.comparison import Ranked

        found = _Findings([influence(context, [])], [score_table("", Ranked([], {}))])
        if self._models:
            self._evaluate_models(context, found)
        self._evaluate_auxiliary(context, found)
        conditions = {model: self._judge(context, model, found) for model in found.results}
        quoted = {"samples": found.samples, "failing": []}
        if "suites" in self.inputs:
            quoted["failing"] = newly_failing(context)
        sections = {name: body_of(context.folder(context.current(name))) for name in self._sections}
        decisions = {model: decisive(judged) for model, judged in conditions.items()}
        page = {name: getattr(found, name) for name in ("results", "slices", "meanings")}
        publish(self, context, attempt, quoted, **page, sections=sections, decisions=decisions)
        keep_findings(attempt, slices=found.slices)
        keep_samples(attempt, found.samples)
        metrics = {f"{m}.{k}": v for m in found.results for k, v in found.results[m].items()}
        details = {"conditions": {m: [c.model_dump() for c in conditions[m]] for m in conditions}}
        consumed, tables = pl.concat(found.consumed), {"scores": pl.concat(found.scores)}
        content = [found.samples, found.slices, details]
        return document(
            self, context, metrics, content, details=details, consumed=consumed, tables=tables
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        minimum = context.settings.checks.min_test_pairs
        pairs = {model: int(build.metrics[f"{model}.pairs"]) for model in self._models}
        return [check_sample_size(model, count, minimum) for model, count in pairs.items()]

    def conditions(self, context: Context) -> dict[str, list[Condition]]:
        """Return what the current evaluation found of each model, its quality first."""
        build = context.current(self.name)
        if changes := changes_since(build, fingerprint_of(self, context), context):
            finding = f"Its evaluation is out of date ({', '.join(changes)}). Run `headwater run`."
            stale = Condition(name="evaluation", result="inconclusive", finding=finding)
            return {model: [stale] for model in [*self._models, *self._auxiliary]}
        found = build.details["conditions"]
        return {model: [Condition(**fields) for fields in found[model]] for model in found}

    def beats_best(self, context: Context, model: str) -> bool:
        metric = self._gate_metric(context, model)
        return not metric or metric.beats_best(evaluation_of(context, context.current(model)))

    def _gate_metric(self, context: Context, model: str) -> GateMetric | None:
        if model in self._auxiliary:
            return GateMetric("score") if self._auxiliary[model].is_gated else None
        if model == "reward_model":
            return GateMetric("accuracy", baseline="length")
        # A learned reward could be gamed, so only a verifiable one replaces accuracy.
        return GateMetric("reward" if context.settings.policy.verifies else "accuracy")

    def _judge(self, context: Context, model: str, found: _Findings) -> list[Condition]:
        metrics, limits = found.results[model], context.settings.gate
        metric, minimum = self._gate_metric(context, model), context.settings.checks.min_test_pairs
        others = other_conditions(metrics, found.slices.get(model, []), limits, model == "policy")
        return [quality_condition(metrics, metric, limits.margin, minimum), *others]

    def _evaluate_models(self, context: Context, found: _Findings) -> None:
        from headwater.assets.measures.accuracy import rank, score_table
        from headwater.assets.measures.policy import measure_answers
        from headwater.records.comparisons import examples_in

        rows = context.rows("relabelled")
        train, test = Split(context, rows, "train"), Split(context, rows, "test")
        for name, model in self._models.items():
            ranked = rank(context, model, builds_to_compare(context, name), train, test)
            found.results[name], found.slices[name] = ranked.metrics(), ranked.slices()
            found.scores.append(score_table(name, ranked))
            found.consumed.append(influence(context, examples_in(ranked.comparisons), "measured"))
        if "policy" in self._models:
            answers = measure_answers(context, builds_to_compare(context, "policy"), train, test)
            found.results["policy"] |= answers.metrics
            found.samples = answers.samples
            found.consumed.append(answers.consumed)
        if "suites" in self.inputs:
            found.results["policy"] |= _prefixed("suites", context.current("suites").metrics)

    def _evaluate_auxiliary(self, context: Context, found: _Findings) -> None:
        from headwater.stats.intervals import means_and_differences

        for name, model in self._auxiliary.items():
            found.results[name] = {}
            if held_out := model.held_out(context, builds_to_compare(context, name)):
                unit = {"score.unit": held_out.unit}
                found.results[name] = means_and_differences("score", held_out.scores) | unit
                found.meanings[name] = held_out.meaning
                if held_out.consumed is not None:
                    found.consumed.append(held_out.consumed)
            found.consumed.append(inherited(context, context.current(name)))  # via its section


def _prefixed(prefix: str, metrics: Mapping[str, float]) -> dict[str, float]:
    return {f"{prefix}.{name}": value for name, value in metrics.items()}
