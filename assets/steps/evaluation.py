"""The `evaluation` step: measure each trained model on held-out data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from headwater.assets.base.auxiliary import AuxiliaryModel
from headwater.assets.base.model import FeedbackModel
from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.reporting import document, publish
from headwater.assets.training.rewards import reward_identity
from headwater.assets.training.splits import Split, judge_identity
from headwater.audit.reports import body_of
from headwater.checks.models import check_sample_size, sample_size_check
from headwater.ledger.entries import Build, CheckResult
from headwater.lineage.releases import baseline_of
from headwater.lineage.restrictions import is_approximate
from headwater.steps.contract import Attempt, Context, Files, Step
from headwater.steps.influence import influence, inherited, opening_key

if TYPE_CHECKING:
    import polars as pl

    from headwater.records.examples import Example, Pair
    from headwater.stats.intervals import Floats


@dataclass
class _Findings:
    consumed: list[pl.DataFrame]
    scores: list[pl.DataFrame]
    results: dict[str, dict[str, float]] = field(default_factory=dict)  # by model
    exchanges: list[dict[str, Any]] = field(default_factory=list)


class Evaluation(Step):
    """Held-out accuracy and the policy's replies, compared with the base model and the champion."""

    name = "evaluation"
    version = 1
    libraries = ("peft", "torch", "transformers")
    group = "release"
    kinds = frozenset({"python", "mlflow"})

    def __init__(
        self,
        models: Sequence[FeedbackModel],
        auxiliary: Sequence[AuxiliaryModel[Any]],
        sections: Sequence[str],
    ) -> None:
        """Set up the step. `sections` names the other assets whose reports it includes."""
        self._models = {model.name: model for model in models}
        self._auxiliary = {model.name: model for model in auxiliary}
        self._sections = [*self._auxiliary, *sections]
        rows = ["relabelled"] if models else []
        self.inputs = (*rows, *self._models, *self._sections)
        self.checks = tuple(map(sample_size_check, self._models))

    def parameters(self, context: Context) -> dict[str, Any]:
        models = [*self._models, *self._auxiliary]
        champions = {model: _builds_to_compare(context, model).get("champion") for model in models}
        return context.settings.evaluation.masked(context.workspace.key) | {
            **context.settings.model_dump(include={"name", "seed", "device"}),
            "champions": {model: build.version for model, build in champions.items() if build},
            "minimize": detection_parameters(context) if "policy" in self._models else None,
            "dissatisfaction_judge": judge_identity(context),
            "reward": reward_identity(context),
            # An auxiliary model's test data may change while its weights do not.
            "tests": [context.current(name).fingerprint.digest for name in self._auxiliary],
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl

        from headwater.stats.intervals import means_and_differences

        findings = _Findings([influence(context, [])], [_margin_table("", [], {})])
        results, meanings = findings.results, {}
        if self._models:
            self._evaluate_models(context, findings)
        for name, model in self._auxiliary.items():
            if held_out := model.held_out(context, _builds_to_compare(context, name)):
                results[name] = means_and_differences("score", held_out.scores) | {
                    "score.unit": held_out.unit
                }
                meanings[name] = held_out.meaning
                if held_out.consumed is not None:
                    findings.consumed.append(held_out.consumed)
            findings.consumed.append(inherited(context, context.current(name)))  # via its section
        sections = {name: body_of(context.folder(context.current(name))) for name in self._sections}
        page = {"results": results, "meanings": meanings, "sections": sections}
        publish(self, context, attempt, {"exchanges": findings.exchanges}, **page)
        metrics = {f"{name}.{k}": v for name in results for k, v in results[name].items()}
        consumed, tables = pl.concat(findings.consumed), {"scores": pl.concat(findings.scores)}
        content = findings.exchanges
        return document(self, context, metrics, content, consumed=consumed, tables=tables)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        minimum = context.settings.checks.min_test_pairs
        pairs = {model: int(build.metrics[f"{model}.pairs"]) for model in self._models}
        return [check_sample_size(model, count, minimum) for model, count in pairs.items()]

    def _evaluate_models(self, context: Context, findings: _Findings) -> None:
        from headwater.models.comparison import compare
        from headwater.models.reward.length import length_differences
        from headwater.stats.intervals import wins

        rows = context.rows("relabelled")
        train, test = Split(context, rows, "train").comparisons, Split(context, rows, "test")
        longer_wins = not train or wins(length_differences(train)).mean() >= 0.5
        # With nothing to compare, a policy is judged on replies that nobody objected to.
        examples: Sequence[Example] = test.comparisons
        examples = examples or [reply for reply in test.replies if reply.good is not False]
        for name, model in self._models.items():
            builds = _builds_to_compare(context, name)
            scored, margins = model.margins(context, builds, _unseen(context, builds, examples))
            if scored and len(scored[0].sides) == 2:
                lengths = length_differences(cast("list[Pair]", scored))
                margins["length"] = lengths if longer_wins else -lengths
            findings.results[name] = compare(scored, margins) if scored else {"pairs": 0.0}
            findings.scores.append(_margin_table(name, scored, margins))
            findings.consumed.append(influence(context, scored, "measured"))
        if "policy" in self._models:
            _evaluate_replies(context, [*test.pairs, *test.replies], findings)


def _evaluate_replies(context: Context, examples: Sequence[Example], findings: _Findings) -> None:
    from headwater.assets.training.writing import measure_rewards, measure_writing

    policies = _builds_to_compare(context, "policy")
    prompts = _unseen(context, policies, examples)
    metrics, exchanges, quoted = measure_writing(context, policies, prompts)
    findings.results["policy"] |= metrics
    findings.consumed.append(influence(context, quoted, "quoted"))
    # What a policy writes may stem from anything that it learned from.
    findings.consumed += [inherited(context, build) for build in policies.values()]
    # An approximately unlearned policy may write out the text that was erased.
    if not is_approximate(context.workspace, policies["candidate"]):
        findings.exchanges = exchanges
    if context.settings.policy.reinforces:
        metrics, measured = measure_rewards(context, policies, prompts)
        findings.results["policy"] |= metrics
        findings.consumed.append(influence(context, measured, "measured"))


def _builds_to_compare(context: Context, model: str) -> Mapping[str, Build]:
    candidate = context.current(model)
    baseline = baseline_of(context.workspace, context.settings, candidate)
    champion = {"champion": context.workspace.ledger.build(baseline.build)} if baseline else {}
    return {"candidate": candidate} | champion


def _unseen(
    context: Context, builds: Mapping[str, Build], examples: Sequence[Example]
) -> list[Example]:
    """Drop examples whose prompt a build trained on, as under another seed or test share."""
    seen = {key for build in builds.values() for key in context.table(build, "consumed")["opening"]}
    return [e for e in examples if opening_key(context, e.origin.opening) not in seen]


def _margin_table(model: str, scored: list[Example], margins: dict[str, Floats]) -> pl.DataFrame:
    """Tabulate each scorer's margin on each example."""
    import polars as pl

    rows = [
        (model, scorer, example.origin.id, float(margin))
        for scorer in margins
        for example, margin in zip(scored, margins[scorer], strict=True)
    ]
    schema = dict.fromkeys(["model", "scorer", "id"], pl.String) | {"margin": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")
